// Float tensors seen through permuted or broadcast axes, and the general but unhurried operations
// that fused kernels fall back on when their operands have unusual shapes.

#ifndef CORE_KERNELS_DNN_STRIDED_H_
#define CORE_KERNELS_DNN_STRIDED_H_

#include <algorithm>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "core/kernels/dnn/activation.h"
#include "core/kernels/product_shape.h"
#include "core/tensor/tensor.h"

namespace weft::dnn {

// The grain for a loop whose every turn touches `elements` floats.
inline int64_t GrainFor(int64_t elements) {
  constexpr int64_t kElementsWorthAThread = 8192;
  return 1 + (kElementsWorthAThread / std::max<int64_t>(elements, 1));
}

using kernels::BroadcastsTo;

// Does not own its elements.
struct Strided {
  static Strided Of(const Tensor& tensor);

  int rank() const { return static_cast<int>(dims.size()); }

  // Axis i of the result is axis order[i] of this. `order` must be a permutation of the axes.
  Strided Permuted(std::span<const int64_t> order) const;

  // With the last two axes swapped.
  Strided Transposed() const;

  // `target` must be a shape that `dims` broadcasts to.
  Strided BroadcastTo(std::span<const int64_t> target) const;

  // The offset of slice number `index`, counting in row-major order over the first `axes` axes.
  int64_t OffsetOf(int64_t index, int axes) const;

  const float* data = nullptr;
  Shape dims;
  Shape strides;
};

// Writes the elements of `source` to `out` in row-major order.
void CopyTo(const Strided& source, float* out);
absl::StatusOr<Tensor> Densify(const Strided& source, Allocator& allocator);

// a + b and a * b, with broadcasting.
absl::StatusOr<Tensor> Add(const Tensor& a, const Tensor& b, Allocator& allocator);
absl::StatusOr<Tensor> Multiply(const Tensor& a, const Tensor& b, Allocator& allocator);

// `y` has the size of `x`, and may be `x`.
void Activate(Activation activation, const Tensor& x, Tensor& y);

// [N,C,...] to [N,...,C], and back. A shape of rank below 3 stays as it is.
Shape ChannelsLastShape(Shape shape);
Shape ChannelsFirstShape(Shape shape);

// `y` has the size of `x`.
void MoveChannelsLast(const Tensor& x, Tensor& y);
void MoveChannelsFirst(const Tensor& x, Tensor& y);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_STRIDED_H_
