// The checks of Gather, GatherElements and GatherND. None reads the elements of `data`.

#ifndef CORE_KERNELS_GATHER_H_
#define CORE_KERNELS_GATHER_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"

namespace weft::kernels {

// The elements of an int32 or int64 tensor, all known to be in range.
class Indices {
 public:
  // They index `count` axes of `data` in turn, from `axis` on.
  static absl::StatusOr<Indices> Check(const Tensor& indices, const Tensor& data, int axis,
                                       int count = 1);

  // Element `i`, counted from the start of an axis of size `dim`.
  int64_t At(int64_t i, int64_t dim) const {
    const int64_t index = Raw(i);
    return index < 0 ? index + dim : index;
  }

 private:
  explicit Indices(const Tensor& tensor)
      : data_(tensor.data()), wide_(tensor.dtype() == DType::kInt64) {}

  int64_t Raw(int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

  const void* data_;
  bool wide_;
};

// In these, `given` is the indices.
Shape GatherShape(const Tensor& data, const Tensor& given, int axis);
absl::Status CheckGatherElements(const Tensor& data, const Tensor& given, int axis);
absl::StatusOr<Shape> GatherNdShape(const Tensor& data, const Tensor& given, int64_t batch_dims);

// A factory for a kernel that works along the axis of input 0 that its attribute "axis" names.
KernelFactory AlongAxis(std::function<absl::Status(int axis, KernelContext&)> compute);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_GATHER_H_
