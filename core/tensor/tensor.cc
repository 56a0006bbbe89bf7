#include "core/tensor/tensor.h"

#include <algorithm>

#include "absl/log/check.h"
#include "core/base/status.h"

namespace weft {

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, Shape shape, Allocator& allocator) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, ByteSize(dtype, shape));
  WEFT_ASSIGN_OR_RETURN(StorageRef storage, allocator.Allocate(bytes));
  return Tensor(dtype, std::move(shape), std::move(storage));
}

absl::StatusOr<Tensor> Tensor::FromBytes(DType dtype, Shape shape, std::span<const std::byte> bytes,
                                         Allocator& allocator) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t needed, ByteSize(dtype, shape));
  if (needed != bytes.size()) {
    return InvalidArgument(FormatType(dtype, shape), " needs ", needed, " bytes, but has ",
                           bytes.size());
  }
  WEFT_ASSIGN_OR_RETURN(Tensor tensor, Allocate(dtype, std::move(shape), allocator));
  std::ranges::copy(bytes, tensor.mutable_data());
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Clone(Allocator& allocator) const {
  if (device() != nullptr) return absl::InternalError("the host cannot read a tensor on a GPU");
  return FromBytes(dtype_, shape_, bytes(), allocator);
}

Tensor Tensor::Literal(DType dtype, const Shape& shape, std::span<const std::byte> bytes) {
  absl::StatusOr<Tensor> tensor = FromBytes(dtype, shape, bytes);
  CHECK_OK(tensor.status());
  return *std::move(tensor);
}

void Tensor::RequireType(DType dtype) const {
  CHECK(dtype == dtype_) << "a " << NameOf(dtype_) << " tensor was read as " << NameOf(dtype);
}

}  // namespace weft
