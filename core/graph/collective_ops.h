// The collectives that a model may hold as nodes. docs/models.md says what each computes.

#ifndef CORE_GRAPH_COLLECTIVE_OPS_H_
#define CORE_GRAPH_COLLECTIVE_OPS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/tensor/reduction.h"

namespace weft {

inline constexpr std::string_view kCollectiveDomain = "tensorweft";

// Each has one input and one output, of one type. A Barrier may also have neither.
struct CollectiveOp {
  enum class Kind : uint8_t {
    kBroadcast,
    kAllReduce,
    kReduce,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kBarrier,
  };
  // In the order of Kind.
  static constexpr std::array<std::string_view, 7> kNames = {
      "Broadcast", "AllReduce", "Reduce", "AllGather", "ReduceScatter", "AllToAll", "Barrier"};

  // Fails for an attribute that the operator lacks, or a value that it does not take.
  static absl::StatusOr<CollectiveOp> Read(Kind kind, const Attributes& attributes);

  Kind kind = Kind::kBarrier;
  Reduction reduction = Reduction::kSum;
  int root = 0;
};

// Empty unless the node is a collective.
std::optional<CollectiveOp::Kind> CollectiveKindOf(const Node& node);
inline bool IsCollective(const Node& node) { return CollectiveKindOf(node).has_value(); }

// Checks a collective node, and gives the shape of its output as far as that follows from `input`.
absl::StatusOr<std::optional<std::vector<Dim>>> InferCollectiveShape(const Node& node,
                                                                     const ValueInfo& input);

}  // namespace weft

#endif  // CORE_GRAPH_COLLECTIVE_OPS_H_
