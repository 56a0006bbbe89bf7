#include "plugins/cuda/device/rdma.h"

#include <fcntl.h>

#include "core/base/status.h"

namespace weft::cuda {
namespace {

template <typename Function>
Function Find(const RuntimeApi& api, const char* name) {
  return reinterpret_cast<Function>(api.FindInDriver(name));
}

bool HasDmaBuf(const RuntimeApi& api, int index) {
  const auto get_device = Find<PFN_cuDeviceGet_v2000>(api, "cuDeviceGet");
  const auto get_attribute = Find<PFN_cuDeviceGetAttribute_v2000>(api, "cuDeviceGetAttribute");
  CUdevice device = 0;
  int supported = 0;
  return get_device != nullptr && get_attribute != nullptr &&
         get_device(&device, index) == CUDA_SUCCESS &&
         get_attribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, device) == CUDA_SUCCESS &&
         supported != 0;
}

}  // namespace

void Rdma::Start(const cudaDeviceProp& properties) {
  const RuntimeApi& api = context_.api();
  const CurrentDevice current(api, context_.index());
  set_pointer_attribute_ = Find<decltype(set_pointer_attribute_)>(api, "cuPointerSetAttribute");
  if (HasDmaBuf(api, context_.index())) {
    export_range_ = Find<decltype(export_range_)>(api, "cuMemGetHandleForAddressRange");
  }
  needs_flush_ = properties.gpuDirectRDMAWritesOrdering < cudaGPUDirectRDMAWritesOrderingOwner;
  can_flush_ =
      (properties.gpuDirectRDMAFlushWritesOptions & cudaFlushGPUDirectRDMAWritesOptionHost) != 0;
}

// A GPU that refuses this has no GPUDirect, and must still be able to allocate.
void Rdma::Prepare(void* allocation) {
  if (set_pointer_attribute_ == nullptr) return;
  const CurrentDevice current(context_.api(), context_.index());
  const unsigned on = 1;
  set_pointer_attribute_(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                         reinterpret_cast<CUdeviceptr>(allocation));
}

absl::StatusOr<int> Rdma::ExportDmaBuf(const Device::Arena& arena) {
  WEFT_RETURN_IF_ERROR(context_.status());
  if (export_range_ == nullptr) {
    return absl::UnimplementedError(absl::StrCat(
        context_.name(), " cannot export a dma-buf; that needs NVIDIA's open kernel modules"));
  }
  const CurrentDevice current(context_.api(), context_.index());
  int file = -1;
  const CUresult result = export_range_(&file, reinterpret_cast<CUdeviceptr>(arena.data),
                                        arena.size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  if (result != CUDA_SUCCESS) {
    return absl::UnavailableError(absl::StrCat(
        context_.name(), ": exporting a dma-buf failed with CUresult ", static_cast<int>(result)));
  }
  fcntl(file, F_SETFD, FD_CLOEXEC);
  return file;
}

// Without the call, there is still the order that CUDA gives to work submitted after the write.
absl::Status Rdma::FlushWrites() {
  if (!needs_flush_ || !can_flush_) return context_.status();
  return context_.Call(
      "flushing a network card's writes", context_.api().cudaDeviceFlushGPUDirectRDMAWrites,
      cudaFlushGPUDirectRDMAWritesTargetCurrentDevice, cudaFlushGPUDirectRDMAWritesToOwner);
}

}  // namespace weft::cuda
