#ifndef PLUGINS_CUDA_DEVICE_COMPUTE_H_
#define PLUGINS_CUDA_DEVICE_COMPUTE_H_

#include <array>
#include <cstdint>
#include <iterator>
#include <mutex>

#include "absl/status/status.h"
#include "plugins/cuda/device/context.h"
#include "plugins/cuda/device/stream.h"
#include "plugins/cuda/device_code/catalog.h"

struct cublasContext;

namespace weft::cuda {

struct BlasApi;

// c[i] = alpha * a[i] * b[i] for each i below `count`, on row-major float32 matrices. No size may
// be 0. Each c[i] is dense, and follows the last.
struct MatrixProducts {
  struct Operand {
    const float* data;
    bool is_transposed;  // Whether its columns, and not its rows, are contiguous.
    int64_t pitch;       // From one of those to the next.
    int64_t step;        // From one matrix to the next.
  };

  int64_t count, rows, depth, columns;
  float alpha;
  Operand a, b;
  float* c;
};

// Queues work on a device's compute stream. Thread-safe.
class Compute {
 public:
  explicit Compute(Context& context) : context_(context), stream_(context) {}
  ~Compute();

  // Loads every kernel. CUDA would otherwise do that at its first launch, and wait for the whole
  // GPU, where NCCL may be waiting for a peer that waits for this kernel.
  absl::Status Start();

  Stream& stream() { return stream_; }

  template <typename Kernel>
  absl::Status Launch(const Kernel& kernel, Geometry geometry) {
    constexpr int kNumber = KernelNumber<Kernel>();
    return Launch(kNumber, &kernel, geometry);
  }

  // Loads cuBLAS, which is slow and large, and which only a model with a product needs.
  absl::Status StartBlas();
  // StartBlas must have succeeded.
  absl::Status Multiply(const MatrixProducts& products);

 private:
  absl::Status Launch(int number, const void* argument, Geometry geometry);
  absl::Status CheckBlas(int result, std::string_view what);

  Context& context_;
  Stream stream_;
  std::array<cudaKernel_t, std::size(kKernelNames)> kernels_ = {};

  std::mutex blas_mutex_;  // Threads may not share a handle's workspace.
  const BlasApi* blas_ = nullptr;
  cublasContext* blas_handle_ = nullptr;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_COMPUTE_H_
