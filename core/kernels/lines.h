// Working along an axis, or along several neighbouring ones.

#ifndef CORE_KERNELS_LINES_H_
#define CORE_KERNELS_LINES_H_

#include <cstdint>
#include <span>

#include "core/kernels/support.h"

namespace weft::kernels {

// A tensor seen as [outer, length, inner], where the middle axis is the one worked along.
struct Lines {
  Lines(std::span<const int64_t> shape, size_t begin, size_t end)
      : outer(Product(shape, 0, begin)),
        length(Product(shape, begin, end)),
        inner(Product(shape, end, shape.size())) {}

  // The offset of the first element of line `line`, of the outer * inner along the middle axis.
  int64_t Start(int64_t line) const { return (line / inner * length * inner) + (line % inner); }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

inline Shape ReducedShape(const Shape& shape, AxisSet axes, bool keep_dims) {
  Shape reduced;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!axes[axis] || keep_dims) reduced.push_back(axes[axis] ? 1 : shape[axis]);
  }
  return reduced;
}

}  // namespace weft::kernels

#endif  // CORE_KERNELS_LINES_H_
