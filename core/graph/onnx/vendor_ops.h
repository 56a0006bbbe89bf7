// The operators that ONNX Runtime's tools write into the models that they optimise or quantise.
// libonnx has no schemas for them, so their kernels check them.

#ifndef CORE_GRAPH_ONNX_VENDOR_OPS_H_
#define CORE_GRAPH_ONNX_VENDOR_OPS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/graph/onnx/facts.h"

namespace weft::onnx_import {

// Whether InferVendorOutputs knows the node's operator.
bool IsKnownVendorOp(const Node& node);

// The dtype and shape of each output, as far as they follow from `inputs`.
absl::StatusOr<std::vector<Facts>> InferVendorOutputs(const Node& node, InputFacts inputs);

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_VENDOR_OPS_H_
