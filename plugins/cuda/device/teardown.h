// A device's last reference may go with any tensor, on any thread, even its own. But closing it
// waits for the GPU and joins threads, so that is done on a thread of its own.

#ifndef PLUGINS_CUDA_DEVICE_TEARDOWN_H_
#define PLUGINS_CUDA_DEVICE_TEARDOWN_H_

#include "core/tensor/device.h"

namespace weft::cuda {

// Deletes `device` soon. Once the process has begun to exit it does nothing, since CUDA may be
// gone.
void DeleteInBackground(Device* device);

// Waits, for a few seconds at most, until no device is being deleted.
void AwaitTeardowns();

// Makes exit() do that before it unloads any library that has been started so far.
void AwaitTeardownsAtExit();

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_TEARDOWN_H_
