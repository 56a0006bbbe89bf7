// Where a worker's steps meet its GPU.

#ifndef CORE_SESSION_SERVER_DEVICE_WORK_H_
#define CORE_SESSION_SERVER_DEVICE_WORK_H_

#include <memory>

#include "core/base/future.h"
#include "core/executor/kernel_registry.h"
#include "core/tensor/device.h"
#include "core/tensor/tensor.h"

namespace weft::internal {

// Ends a kernel whose output is `tensor` on `device`, or on the host if that is null.
void CopyToOutput(Tensor tensor, Device* device, KernelContext& context, AsyncKernel::Done done);

// Adds the kernels of ToDevice and ToHost.
void RegisterCopyKernels(const std::shared_ptr<Device>& device, KernelRegistry& registry);

// `value` on `device`, or on the host if that is null. `host` gives the memory for a copy there.
Future<Tensor> MoveTo(const Future<Tensor>& value, std::shared_ptr<Device> device,
                      std::shared_ptr<Allocator> host);

// Calls `done`, as Device does, once the work that has been queued so far has ended.
void WhenCaughtUp(Device& device, Device::Done done);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_DEVICE_WORK_H_
