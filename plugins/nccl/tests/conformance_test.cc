#include "core/transport/conformance/conformance.h"

#include "plugins/cuda/device/cuda_device.h"

namespace {

absl::StatusOr<std::shared_ptr<weft::Device>> OpenGpu(int side) {
  return weft::cuda::CudaDevice::Open(side, /*memory_limit=*/0);
}

}  // namespace

WEFT_CONFORMANCE_SUITE(Nccl, {.transport = "nccl", .open_device = OpenGpu, .in_flight = 600});
