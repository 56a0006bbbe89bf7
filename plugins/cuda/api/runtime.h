// The functions of the CUDA runtime that the cuda and nccl plugins use.

#ifndef PLUGINS_CUDA_API_RUNTIME_H_
#define PLUGINS_CUDA_API_RUNTIME_H_

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/statusor.h"
#include "plugins/cuda/api/library.h"

#define WEFT_CUDA_RUNTIME_FUNCTIONS(F)  \
  F(cudaDeviceFlushGPUDirectRDMAWrites) \
  F(cudaDeviceGetPCIBusId)              \
  F(cudaEventCreateWithFlags)           \
  F(cudaEventDestroy)                   \
  F(cudaEventQuery)                     \
  F(cudaEventRecord)                    \
  F(cudaFree)                           \
  F(cudaGetDevice)                      \
  F(cudaGetDeviceCount)                 \
  F(cudaGetDeviceProperties)            \
  F(cudaGetDriverEntryPointByVersion)   \
  F(cudaGetErrorName)                   \
  F(cudaGetErrorString)                 \
  F(cudaGetLastError)                   \
  F(cudaHostRegister)                   \
  F(cudaHostUnregister)                 \
  F(cudaLaunchKernel)                   \
  F(cudaLibraryGetKernel)               \
  F(cudaLibraryLoadData)                \
  F(cudaMalloc)                         \
  F(cudaMemGetInfo)                     \
  F(cudaMemcpyAsync)                    \
  F(cudaMemsetAsync)                    \
  F(cudaSetDevice)                      \
  F(cudaStreamCreateWithFlags)          \
  F(cudaStreamDestroy)                  \
  F(cudaStreamQuery)                    \
  F(cudaStreamSynchronize)              \
  F(cudaStreamWaitEvent)

namespace weft::cuda {

struct RuntimeApi {
  WEFT_SYMBOL_TABLE(WEFT_CUDA_RUNTIME_FUNCTIONS)

  // Loads libcudart, or the file that WEFT_CUDA_RUNTIME_LIBRARY names, on the first call. The
  // table is never destroyed. It needs no driver.
  static absl::StatusOr<const RuntimeApi*> Get();

  // The number of GPUs, or why there are none.
  absl::StatusOr<int> CountDevices() const;

  // "`what` failed: out of memory (cudaErrorMemoryAllocation)", unless `error` is cudaSuccess.
  absl::Status Check(cudaError_t error, std::string_view what) const;

  // A function of the driver, as it was in CUDA 12.0, or null. The thread must have chosen a GPU.
  void* FindInDriver(const char* name) const;
};

// Makes a GPU the calling thread's current one for a scope.
//
// The thread may be the user's, so the GPU that it had is restored. But a thread that has never
// chosen reports GPU 0, and choosing that would put a context of hundreds of megabytes on it. So
// GPU 0 is restored only if the thread really had a context.
class CurrentDevice {
 public:
  CurrentDevice(const RuntimeApi& api, int index);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

  cudaError_t error() const { return error_; }

 private:
  const RuntimeApi& api_;
  int previous_ = -1;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_API_RUNTIME_H_
