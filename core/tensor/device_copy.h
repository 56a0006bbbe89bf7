// Copies of tensors to and from a GPU, which keep the rules of device.h.
//
// Each holds its tensors until `done`, which is as in Device.

#ifndef CORE_TENSOR_DEVICE_COPY_H_
#define CORE_TENSOR_DEVICE_COPY_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/tensor/device.h"
#include "core/tensor/tensor.h"

namespace weft {

using CopyCallback = absl::AnyInvocable<void(absl::StatusOr<Tensor>)>;

// Fills `to` and gives it back. The two have one size in bytes. One is on a GPU, and the other on
// the host or on the same GPU.
void CopyAcross(Tensor from, Tensor to, CopyCallback done);

// These give back `tensor` itself if it is there already.
void CopyToDevice(Tensor tensor, Device& device, CopyCallback done);
void CopyToHost(Tensor tensor, Allocator& allocator, CopyCallback done);

}  // namespace weft

#endif  // CORE_TENSOR_DEVICE_COPY_H_
