// Carries facts into the bodies of If, Loop and Scan, and out again.

#ifndef CORE_GRAPH_ONNX_BODY_INFERENCE_H_
#define CORE_GRAPH_ONNX_BODY_INFERENCE_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/onnx/facts.h"
#include "core/graph/subgraphs.h"

namespace weft::onnx_import {

// The value of a condition, if it is the same for every input.
std::optional<bool> KnownCondition(const Facts& facts);

// What holds of a body's parameters in every iteration. A Loop's index and condition get no shape,
// which is for the body to declare.
absl::StatusOr<std::vector<Facts>> InferParameters(const ControlFlow& flow, InputFacts inputs);

// The facts of a control-flow node's outputs. Fails if its operands and bodies do not fit together.
absl::StatusOr<std::vector<Facts>> InferControlFlow(const Node& node, InputFacts inputs,
                                                    const KernelCatalog& kernels);

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_BODY_INFERENCE_H_
