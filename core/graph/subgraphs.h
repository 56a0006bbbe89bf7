// If, Loop and Scan: how their operands are laid out, and how values cross into their bodies.
//
// A body is a graph of its own. What it reads from outside it *captures*: those values come last
// among the node's inputs and among each of its bodies' inputs. So no pass needs to look into a
// body to know what a node depends on, and every large weight belongs to the outermost graph.

#ifndef CORE_GRAPH_SUBGRAPHS_H_
#define CORE_GRAPH_SUBGRAPHS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace weft {

// How deeply bodies may nest. What walks them recurses.
inline constexpr int kMaxBodyDepth = 16;

// The integer attribute that counts a node's captures.
inline constexpr std::string_view kCapturesAttribute = "weft.captures";

// The tensor attribute that holds a node's stacked output `index` after no iteration at all.
std::string EmptyStackAttribute(int index);

inline bool IsControlFlow(const Node& node) {
  return node.Is("If") || node.Is("Loop") || node.Is("Scan");
}

// The attributes that hold a control-flow node's bodies. An If's first runs when it is true.
std::vector<std::string> BodyNamesOf(const Node& node);

//         The node's inputs                A body's inputs                   A body's outputs
//   If    condition, captures              captures                          the node's
//   Loop  count, condition, carried, ...   index, condition, carried, ...    condition, the node's
//   Scan  carried, scanned, captures       carried, slices, captures         the node's
//
// The outputs of a Loop or a Scan are the carried values, and then the stacked ones.
struct ControlFlow {
  // How a tensor is taken apart into slices, or put together from them.
  struct Traversal {
    // The axis, counted from the front of a whole tensor with `rank` dimensions.
    absl::StatusOr<int> AxisIn(int64_t rank) const;

    int64_t axis = 0;  // May count from the back.
    bool reversed = false;
  };

  // Checks the node's operands and attributes, but does not need its bodies.
  static absl::StatusOr<ControlFlow> Read(const Node& node);

  // Checks that `node`, which this was read from, has bodies that fit.
  absl::Status CheckBodies(const Node& node) const;

  // The parameters that a body declares: its inputs but for the captures.
  int parameters() const { return leading + carried + static_cast<int>(scanned.size()); }

  int leading = 0;  // The inputs before the carried ones: two for a Loop.
  int carried = 0;
  int captures = 0;
  std::vector<Traversal> scanned;
  std::vector<Traversal> stacked;
};

// A body whose ids are still those of the graph round it.
struct DraftBody {
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

// Makes `drafts` the bodies of `node`, which has none yet. The values of `graph` from `first_own`
// on were made for them, and the small weights among those move into them. All else is captured.
void AttachBodies(std::map<std::string, DraftBody> drafts, ValueId first_own, Graph& graph,
                  Node& node);

// Turns captured weights into weights of the bodies that read them, so that passes and kernels see
// constants there. The graph can no longer be encoded, and may be left with unread weights.
void BindCapturedWeights(Graph& graph);

}  // namespace weft

#endif  // CORE_GRAPH_SUBGRAPHS_H_
