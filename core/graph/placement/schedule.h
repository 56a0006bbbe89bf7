#ifndef CORE_GRAPH_PLACEMENT_SCHEDULE_H_
#define CORE_GRAPH_PLACEMENT_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "core/graph/graph.h"
#include "core/graph/placement/sizes.h"

namespace weft::placement {

// In a table of nodes or of stages: none.
inline constexpr int kNone = -1;

// Whether the node is Shape or Size.
bool ReadsOnlyShape(const Node& node);

// The nodes that each step runs, in the order along which the graph is cut. That leaves out pure
// nodes that nothing needs, and constant ones, which are copied to each stage that uses them.
struct Schedule {
  // Requires a valid graph.
  Schedule(const Graph& graph, const KernelCatalog& kernels);

  // The scheduled node that produces a value; kNone for inputs, constants and kNoValue.
  int SourceOf(ValueId id) const {
    return id == kNoValue || is_constant[id] ? kNone : producers[id];
  }

  // Indices into Graph::nodes. The order is topological, and computes each value as late as it can,
  // so that few values are alive at any point.
  std::vector<int> order;

  // By node. A Shape or Size node's leader produces its operand, and comes just before it and its
  // like in `order`.
  std::vector<int> leaders;

  // By value.
  std::vector<int> producers;
  std::vector<bool> is_constant;  // A weight, or computed from weights alone by pure nodes.
};

// The constants that one stage holds.
class ConstantSet {
 public:
  // The arguments must outlive this.
  ConstantSet(const Graph& graph, const Schedule& schedule, const Sizes& sizes)
      : graph_(graph), schedule_(schedule), sizes_(sizes), added_in_(graph.values.size()) {}

  // Takes constant time.
  void Clear();

  // Adds a value, if it is constant, with all that it is computed from. Appends the nodes that this
  // brings in to `nodes`, if that is not null, in no particular order.
  void Add(ValueId id, std::vector<int>* nodes = nullptr);

  // The weights, and by how much the folded constants outgrow them.
  uint64_t bytes() const { return bytes_; }

 private:
  const Graph& graph_;
  const Schedule& schedule_;
  const Sizes& sizes_;
  std::vector<int> added_in_;  // By value: the last generation that held it.
  int generation_ = 1;
  uint64_t bytes_ = 0;
  std::vector<ValueId> pending_;
};

}  // namespace weft::placement

#endif  // CORE_GRAPH_PLACEMENT_SCHEDULE_H_
