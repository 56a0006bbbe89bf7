// Tensors seen through strides, and the Layouts by which kernels walk them.

#ifndef PLUGINS_CUDA_KERNELS_VIEW_H_
#define PLUGINS_CUDA_KERNELS_VIEW_H_

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "core/kernels/support.h"
#include "core/tensor/tensor.h"
#include "plugins/cuda/device_code/memory.h"

namespace weft::cuda {

// Its element at index i is the tensor's element number first + dot(i, strides).
struct View {
  static View Of(const Tensor& tensor) {
    return {tensor, tensor.shape(), kernels::StridesOf(tensor.shape())};
  }

  int rank() const { return static_cast<int>(shape.size()); }

  // Axis i of the result is axis order[i] of this. An empty order changes nothing.
  absl::StatusOr<View> Permuted(std::span<const int64_t> order) const;

  // `target` must be a shape that this broadcasts to.
  View BroadcastTo(const Shape& target) const;

  Tensor tensor;
  Shape shape;
  Shape strides;
  int64_t first = 0;
};

// Drops the axes of size 1, and merges neighbours wherever every operand allows. Each operand has a
// stride for each axis of `shape`, which must have passed ByteSize.
template <int kOperands>
absl::StatusOr<Layout<kOperands>> MakeLayout(std::span<const int64_t> shape,
                                             const std::array<Shape, kOperands>& strides) {
  Layout<kOperands> layout = {.count = NumElements(shape)};
  if (layout.count == 0) return layout;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const int last = layout.rank - 1;
    bool continues = last >= 0;
    for (int k = 0; continues && k < kOperands; ++k) {
      continues = strides[k][axis] == layout.strides[last][k] * layout.dims[last];
    }
    if (continues) {
      layout.dims[last] *= shape[axis];
      continue;
    }
    if (layout.rank == kMaxAxes) {
      return absl::UnimplementedError(absl::StrCat("a GPU kernel walks at most ", kMaxAxes,
                                                   " axes, and ", FormatShape(shape),
                                                   " needs more; run this model on the CPU"));
    }
    layout.dims[layout.rank] = shape[axis];
    for (int k = 0; k < kOperands; ++k) layout.strides[layout.rank][k] = strides[k][axis];
    ++layout.rank;
  }
  return layout;
}

// The layout of operands that broadcast to the shape of `out`. Any may be null.
template <typename... Tensors>
absl::StatusOr<Layout<sizeof...(Tensors)>> BroadcastLayout(const Tensor& out,
                                                           const Tensors&... operands) {
  return MakeLayout<sizeof...(Tensors)>(
      out.shape(), {kernels::BroadcastStrides(operands.shape(), out.rank())...});
}

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_KERNELS_VIEW_H_
