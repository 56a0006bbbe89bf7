// The double's cuBLAS. Matrices are column-major.

#include <cublas_v2.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "plugins/cuda/double/machine.h"

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace weft::cuda_double {
namespace {

std::atomic<bool> is_unloaded = false;

struct Stack {
  float& at(int64_t matrix, int64_t row, int64_t column) const {
    return data[(matrix * step) + (row * row_stride) + (column * column_stride)];
  }

  float* data;
  int64_t step, row_stride, column_stride;
};

// `rows` and `columns` are those after `operation`.
Stack Locate(Machine& machine, const float* data, cublasOperation_t operation, int64_t rows,
             int64_t columns, int64_t leading, int64_t step, int64_t count) {
  const bool is_transposed = operation != CUBLAS_OP_N;
  if (is_transposed) std::swap(rows, columns);
  Require(leading >= rows && step >= 0, "a matrix's leading dimension is less than its rows");
  const int64_t extent = ((count - 1) * step) + ((columns - 1) * leading) + rows;
  return {reinterpret_cast<float*>(machine.Reveal(current_device, data, extent * sizeof(float))),
          step, is_transposed ? leading : 1, is_transposed ? 1 : leading};
}

}  // namespace

extern "C" {

const char* cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "CUBLAS_STATUS_SUCCESS"
                                         : "CUBLAS_STATUS_EXECUTION_FAILED";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  [[maybe_unused]] static const int registered = std::atexit([] { is_unloaded = true; });
  *handle = new cublasContext{Machine::Get().Current()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  Machine& machine = Machine::Get();
  Require(handle->device == machine.Current(), "the handle is not on the thread's current GPU");
  std::unique_lock lock(machine.mutex);
  machine.Synchronize(handle->device, lock);
  Require(!is_unloaded, "cuBLAS was in use after its static destructors had run");
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  Require(handle->device == DeviceOf(stream), "the handle and the stream are on different GPUs");
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float* alpha, const float* a_data, int lda,
                                         long long a_step, const float* b_data, int ldb,
                                         long long b_step, const float* beta, float* c_data,
                                         int ldc, long long c_step, int count) {
  Require(m > 0 && n > 0 && k > 0 && count > 0, "an empty product was sent to cuBLAS");
  Require(count == 1 || c_step >= int64_t{ldc} * n, "the results of a batch overlap");
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  Stream& stream = *machine.CurrentStream(handle->stream);
  const Stack a = Locate(machine, a_data, transa, m, k, lda, a_step, count);
  const Stack b = Locate(machine, b_data, transb, k, n, ldb, b_step, count);
  const Stack c = Locate(machine, c_data, CUBLAS_OP_N, m, n, ldc, c_step, count);
  ++machine.gpus[stream.device].counts.launches;
  const cudaError_t error = machine.Enqueue(stream, [=, alpha = *alpha, beta = *beta] {
    for (int64_t s = 0; s < count; ++s) {
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < m; ++i) {
          float sum = 0;
          for (int64_t p = 0; p < k; ++p) sum += a.at(s, i, p) * b.at(s, p, j);
          c.at(s, i, j) = (alpha * sum) + (beta == 0 ? 0 : beta * c.at(s, i, j));
        }
      }
    }
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"

}  // namespace weft::cuda_double
