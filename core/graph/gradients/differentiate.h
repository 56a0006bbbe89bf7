// Reverse-mode differentiation, as a transformation of a graph.

#ifndef CORE_GRAPH_GRADIENTS_DIFFERENTIATE_H_
#define CORE_GRAPH_GRADIENTS_DIFFERENTIATE_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace weft {

struct Differentiated {
  // The original, whose values and nodes keep their indices, followed by the backward nodes. Each
  // of those has the `pipeline_stage` of the node that it differentiates. A value's gradient is a
  // running sum over its readers, last first, so cutting the graph does not change its bits.
  //
  // Where the backward pass needs only the shape of a value, a Shape node comes before the first
  // backward node, so the value need not be kept.
  Graph graph;
  size_t first_backward_node = 0;

  // For each of `of`: the new input that takes its gradient, or kNoValue if no gradient flows from
  // it to any of `with_respect_to`.
  std::vector<ValueId> seeds;
  // For each of `with_respect_to`: its gradient, or kNoValue if none reaches it. These are not
  // added to the graph's outputs, and several may be one value.
  std::vector<ValueId> gradients;
};

// `with_respect_to` are float32 values of any source. The error for operators on the path that have
// no gradient lists them all. Shapes may be unknown. BatchNormalization keeps its statistics.
absl::StatusOr<Differentiated> Differentiate(Graph graph, std::span<const ValueId> of,
                                             std::span<const ValueId> with_respect_to);

// Whether the node's outputs vary smoothly with its input `index`. That is false for an index, a
// shape or a condition, and for every input of a node such as Shape or Equal.
bool PassesGradient(const Graph& graph, const Node& node, int index);

// Whether Differentiate has a rule for this operator of ONNX's domain.
bool HasGradient(std::string_view op);

// Those operators, in alphabetical order.
std::vector<std::string_view> OperatorsWithGradients();

}  // namespace weft

#endif  // CORE_GRAPH_GRADIENTS_DIFFERENTIATE_H_
