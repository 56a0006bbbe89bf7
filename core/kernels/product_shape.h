// The shapes of matrix products and of what is added to them.

#ifndef CORE_KERNELS_PRODUCT_SHAPE_H_
#define CORE_KERNELS_PRODUCT_SHAPE_H_

#include <algorithm>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "core/tensor/shape.h"

namespace weft::kernels {

// All but the last two sizes.
inline std::span<const int64_t> BatchOf(const Shape& shape) {
  return std::span(shape).first(std::max<size_t>(shape.size(), 2) - 2);
}

// The shape of NumPy's matmul, or an error that says why there is none.
absl::StatusOr<Shape> ProductShape(const Shape& a, const Shape& b);

// Whether NumPy would broadcast `shape` to exactly `target`.
bool BroadcastsTo(std::span<const int64_t> shape, const Shape& target);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_PRODUCT_SHAPE_H_
