// The entry points: all the device code that cannot be compiled for the host.

#include "plugins/cuda/device_code/catalog.h"

namespace weft::cuda {

// A block is launched as (threads in a team, teams).
struct Gpu {
  WEFT_DEVICE int block() const { return blockIdx.x; }
  WEFT_DEVICE int blocks() const { return gridDim.x; }
  WEFT_DEVICE int team() const { return threadIdx.y; }
  WEFT_DEVICE int lane() const { return threadIdx.x; }
  WEFT_DEVICE int width() const { return blockDim.x; }

  template <typename T>
  WEFT_DEVICE T Exchange(T value, int mask) const {
    return __shfl_xor_sync(0xffffffff, value, mask);
  }

  WEFT_DEVICE void Synchronize() const { __syncthreads(); }

  template <typename T>
  WEFT_DEVICE T* Shared() const {
    __shared__ T words[kBlockThreads / kWarpThreads];
    return words;
  }
};

}  // namespace weft::cuda

// Without __grid_constant__, indexing an array in the argument would make each thread copy it.
#define WEFT_ENTRY(Kernel)                                                \
  extern "C" __global__ void __launch_bounds__(weft::cuda::kBlockThreads) \
      Kernel(const __grid_constant__ weft::cuda::Kernel kernel) {         \
    kernel.Run(weft::cuda::Threads<weft::cuda::Gpu>{});                   \
  }

WEFT_CUDA_KERNELS(WEFT_ENTRY)
