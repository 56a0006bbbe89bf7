#ifndef CORE_GRAPH_ONNX_OLD_OPSETS_H_
#define CORE_GRAPH_ONNX_OLD_OPSETS_H_

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace weft::onnx_import {

// Kernels need not know what ONNX's operators meant before this opset.
inline constexpr int kOldestKernelOpset = 9;

// Rewrites a node of an older opset as one of kOldestKernelOpset, or fails if that might change its
// meaning. Returns the constant that the caller must append to its inputs, or a null tensor.
//
// libonnx's converter is not used: it needs a whole model with its weights, and trusts it.
absl::StatusOr<Tensor> UpgradeOldNode(Node& node);

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_OLD_OPSETS_H_
