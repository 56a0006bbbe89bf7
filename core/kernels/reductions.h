#ifndef CORE_KERNELS_REDUCTIONS_H_
#define CORE_KERNELS_REDUCTIONS_H_

#include "core/kernels/support.h"

namespace weft::kernels {

// Sums `x` over `axes` into `out`, which has its type and an element for each sum.
absl::Status SumOf(const Tensor& x, AxisSet axes, Allocator& allocator, Tensor& out);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_REDUCTIONS_H_
