#ifndef CORE_KERNELS_DNN_MAX_INDICES_H_
#define CORE_KERNELS_DNN_MAX_INDICES_H_

#include "absl/status/status.h"
#include "core/executor/kernel.h"
#include "core/kernels/dnn/window.h"

namespace weft::dnn {

inline constexpr DType kMaxPoolTypes[] = {DType::kFloat32, DType::kFloat64, DType::kInt8,
                                          DType::kUint8};

// Computes ONNX's MaxPool, for any of those types and with its indices, an element at a time.
// `column_major` is its storage_order.
absl::Status MaxPoolWithIndices(KernelContext& context, const Window& window, bool column_major);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_MAX_INDICES_H_
