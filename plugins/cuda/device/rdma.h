#ifndef PLUGINS_CUDA_DEVICE_RDMA_H_
#define PLUGINS_CUDA_DEVICE_RDMA_H_

#include <cudaTypedefs.h>

#include "absl/status/statusor.h"
#include "core/tensor/device.h"
#include "plugins/cuda/device/context.h"

namespace weft::cuda {

// What a network card needs in order to read and write a GPU's memory. Thread-safe once started.
class Rdma {
 public:
  explicit Rdma(Context& context) : context_(context) {}

  void Start(const cudaDeviceProp& properties);

  // Stops copies to and from a new allocation from returning before a card could see their result.
  void Prepare(void* allocation);

  absl::StatusOr<int> ExportDmaBuf(const Device::Arena& arena);
  absl::Status FlushWrites();

 private:
  Context& context_;
  PFN_cuPointerSetAttribute_v6000 set_pointer_attribute_ = nullptr;
  PFN_cuMemGetHandleForAddressRange_v11070 export_range_ = nullptr;  // Null without dma-buf.
  bool needs_flush_ = false;
  bool can_flush_ = false;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_RDMA_H_
