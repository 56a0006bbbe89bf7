// The driver's functions that are reached through the double's runtime.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <string_view>

#include "plugins/cuda/double/machine.h"

namespace weft::cuda_double {
namespace {

CUresult GetCurrentContext(CUcontext* context) {
  *context = current_device < 0 ? nullptr
                                : reinterpret_cast<CUcontext>(&Machine::Get().gpus[current_device]);
  return CUDA_SUCCESS;
}

CUresult GetDevice(CUdevice* device, int index) {
  *device = index;
  return index >= 0 && index < std::ssize(Machine::Get().gpus) ? CUDA_SUCCESS
                                                               : CUDA_ERROR_INVALID_DEVICE;
}

CUresult GetDeviceAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  Require(attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, "the double lacks that attribute");
  *value = 1;
  return CUDA_SUCCESS;
}

CUresult SetPointerAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr data) {
  Require(
      attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && *static_cast<const unsigned*>(value) == 1,
      "the double lacks that attribute");
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  Gpu& gpu = machine.gpus[machine.Current()];
  Memory::Allocation* allocation = gpu.memory.Find(reinterpret_cast<void*>(data), 1);
  Require(allocation != nullptr, "the address is not on the thread's current GPU");
  if (!allocation->is_synchronous) gpu.counts.synchronous_bytes += allocation->size;
  allocation->is_synchronous = true;
  return CUDA_SUCCESS;
}

// Gives an empty file of the right size, which no card would accept.
CUresult ExportRange(void* handle, CUdeviceptr data, size_t size, CUmemRangeHandleType type,
                     unsigned long long flags) {
  Require(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0, "that is not a dma-buf");
  Require((data | size) % getpagesize() == 0, "a dma-buf must be aligned to the host's pages");
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  machine.Reveal(machine.Current(), reinterpret_cast<void*>(data), size);
  const int file = memfd_create("dma-buf", 0);
  *static_cast<int*>(handle) = file;
  return ftruncate(file, static_cast<off_t>(size)) == 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

// Does not compile unless the stand-in has the type of the real function.
template <typename Real>
void* As(Real* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

extern "C" cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                                        unsigned, unsigned long long,
                                                        cudaDriverEntryPointQueryResult* result) {
  Machine::Get().Current();
  const std::map<std::string_view, void*> functions = {
      {"cuCtxGetCurrent", As<decltype(cuCtxGetCurrent)>(GetCurrentContext)},
      {"cuDeviceGet", As<decltype(cuDeviceGet)>(GetDevice)},
      {"cuDeviceGetAttribute", As<decltype(cuDeviceGetAttribute)>(GetDeviceAttribute)},
      {"cuMemGetHandleForAddressRange", As<decltype(cuMemGetHandleForAddressRange)>(ExportRange)},
      {"cuPointerSetAttribute", As<decltype(cuPointerSetAttribute)>(SetPointerAttribute)},
  };
  const auto entry = functions.find(symbol);
  *function = entry != functions.end() ? entry->second : nullptr;
  if (result != nullptr) {
    *result =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}

}  // namespace weft::cuda_double
