#include "plugins/nccl/stream.h"

#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plugins/cuda/api/runtime.h"

namespace weft::plugin::nccl {

Status Stream::Open(int device, std::string* bus_id) {
  char address[32] = {};
  cudaError_t error = cuda_.cudaSetDevice(device);
  if (error == cudaSuccess) error = cuda_.cudaDeviceGetPCIBusId(address, sizeof address, device);
  if (error == cudaSuccess)
    error = cuda_.cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking);
  *bus_id = address;
  return Check(error, absl::StrCat("making a stream on GPU ", device));
}

void Stream::Close() {
  if (handle_ == nullptr) return;
  // Any other error has ended the context, and its kernels with it.
  while (cuda_.cudaStreamQuery(handle_) == cudaErrorNotReady) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  for (cudaEvent_t event : std::exchange(marks_, {})) cuda_.cudaEventDestroy(event);
  for (cudaEvent_t event : std::exchange(spare_events_, {})) cuda_.cudaEventDestroy(event);
  cuda_.cudaStreamDestroy(std::exchange(handle_, nullptr));
}

Status Stream::Mark() {
  if (spare_events_.empty()) {
    cudaEvent_t event = nullptr;
    const cudaError_t error = cuda_.cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error != cudaSuccess) return Check(error, "making an event");
    spare_events_.push_back(event);
  }
  marks_.push_back(spare_events_.back());
  spare_events_.pop_back();
  return Check(cuda_.cudaEventRecord(marks_.back(), handle_), "recording an event");
}

Status Stream::Poll(int* reached) {
  for (*reached = 0; !marks_.empty(); ++*reached) {
    const cudaError_t error = cuda_.cudaEventQuery(marks_.front());
    if (error == cudaErrorNotReady) break;
    if (error != cudaSuccess) return Check(error, "the GPU");
    spare_events_.push_back(marks_.front());
    marks_.pop_front();
  }
  return {};
}

Status Stream::Check(int error, std::string_view what) const {
  const absl::Status status = cuda_.Check(static_cast<cudaError_t>(error), what);
  return {static_cast<Code>(status.code()), std::string(status.message())};
}

}  // namespace weft::plugin::nccl
