// The parts of the layout operators that do not depend on where the elements are.

#ifndef CORE_KERNELS_LAYOUT_H_
#define CORE_KERNELS_LAYOUT_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"

namespace weft::kernels {

// Sets output `index` to a copy of input 0 as seen through `strides` from its element `first`.
using StridedCopy = std::function<absl::Status(KernelContext& context, int index, Shape shape,
                                               int64_t first, const Shape& strides)>;

// Adds Transpose, Expand, Slice and Split, which touch input 0's elements only through `copy`.
void RegisterStridedCopies(KernelRegistry& registry, const StridedCopy& copy);

// The shape of the inputs joined along `axis`, which the first must have.
absl::StatusOr<Shape> ConcatShape(const KernelContext& context, int axis);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_LAYOUT_H_
