#ifndef CORE_KERNELS_CAST_H_
#define CORE_KERNELS_CAST_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/executor/kernel.h"
#include "core/tensor/tensor.h"

namespace weft::kernels {

// `tensor` with its elements converted as by Cast, or itself if it has that type already.
//
// A floating-point result is rounded to the nearest. A floating-point source is rounded toward zero
// to an integer and saturates, with 0 for a NaN. Between integers, the high bits are dropped.
absl::StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype, Allocator& allocator);

// Sets output `index` to `tensor`, converted in the same way.
absl::Status SetConverted(KernelContext& context, int index, const Tensor& tensor, DType dtype);

// The element type that the attribute `name` gives by its ONNX number. If there is no such
// attribute, `fallback`.
absl::StatusOr<DType> ReadType(const KernelSetup& setup, std::string_view name, DType fallback);

// The element of a tensor that has exactly one, of any type. `name` is for errors.
absl::StatusOr<double> ReadNumber(const Tensor& tensor, std::string_view name);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_CAST_H_
