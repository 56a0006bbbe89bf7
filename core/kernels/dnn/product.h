// NumPy's matmul, on operands that change from step to step.

#ifndef CORE_KERNELS_DNN_PRODUCT_H_
#define CORE_KERNELS_DNN_PRODUCT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/kernels/dnn/onednn.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/product_shape.h"

namespace weft::dnn {

using kernels::ProductShape;

// `operand`, of rank 2 or more, with its leading axes broadcast to `batch`.
Strided BroadcastBatch(const Strided& operand, Shape batch);

// Matrix number `index` of a stack of them.
Matrix MatrixAt(const Strided& stack, int64_t index);

// Calls `work(part, begin, end)` for `parts` ranges that cover [0, count), in parallel, and returns
// one of their errors if there are any.
absl::Status RunInParts(int64_t count, int64_t parts,
                        absl::FunctionRef<absl::Status(int64_t, int64_t, int64_t)> work);

// y = alpha * a * b, where `y` has the ProductShape. Each operand must be dense, but for the order
// of its last two axes.
absl::Status ComputeProduct(float alpha, Strided a, Strided b, Tensor& y);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_PRODUCT_H_
