#include "plugins/cuda/device/compute.h"

#include <algorithm>
#include <climits>

#include "core/base/status.h"
#include "plugins/cuda/api/blas.h"
#include "plugins/cuda/device/teardown.h"
#include "plugins/cuda/device_code/fatbin.h"

namespace weft::cuda {
namespace {

// One library serves every GPU, and is never unloaded.
absl::StatusOr<cudaLibrary_t> LoadLibrary(Context& context) {
  static std::mutex mutex;
  static cudaLibrary_t library = nullptr;
  const std::lock_guard lock(mutex);
  if (library == nullptr) {
    cudaLibrary_t loaded = nullptr;
    WEFT_RETURN_IF_ERROR(context.Call("loading the kernels", context.api().cudaLibraryLoadData,
                                      &loaded, Fatbin().data(), nullptr, nullptr, 0, nullptr,
                                      nullptr, 0));
    library = loaded;
  }
  return library;
}

cublasOperation_t OperationOf(const MatrixProducts::Operand& operand) {
  return operand.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

Compute::~Compute() {
  if (blas_handle_ != nullptr) context_.Release(blas_->cublasDestroy, blas_handle_);
}

absl::Status Compute::Start() {
  WEFT_RETURN_IF_ERROR(stream_.Start());
  WEFT_ASSIGN_OR_RETURN(cudaLibrary_t library, LoadLibrary(context_));
  for (size_t i = 0; i < kernels_.size(); ++i) {
    WEFT_RETURN_IF_ERROR(context_.Call(absl::StrCat("finding ", kKernelNames[i]),
                                       context_.api().cudaLibraryGetKernel, &kernels_[i], library,
                                       kKernelNames[i]));
  }
#define WEFT_PRELOAD(Kernel) WEFT_RETURN_IF_ERROR(Launch(Kernel{}, Geometry{}));
  WEFT_CUDA_KERNELS(WEFT_PRELOAD)
#undef WEFT_PRELOAD
  return context_.Call("loading the kernels", context_.api().cudaStreamSynchronize,
                       stream_.handle());
}

absl::Status Compute::Launch(int number, const void* argument, Geometry geometry) {
  void* arguments[] = {const_cast<void*>(argument)};
  return context_.Call(kKernelNames[number], context_.api().cudaLaunchKernel, kernels_[number],
                       dim3(geometry.blocks), dim3(geometry.team, kBlockThreads / geometry.team),
                       arguments, 0, stream_.handle());
}

// A new handle has the default maths mode, which computes float32 in full precision, not in TF32.
absl::Status Compute::StartBlas() {
  const std::lock_guard lock(blas_mutex_);
  if (blas_handle_ != nullptr) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(context_.status());
  WEFT_ASSIGN_OR_RETURN(blas_, BlasApi::Get());
  const CurrentDevice current(context_.api(), context_.index());
  cublasHandle_t handle = nullptr;
  WEFT_RETURN_IF_ERROR(CheckBlas(blas_->cublasCreate(&handle), "starting cuBLAS"));
  AwaitTeardownsAtExit();
  const absl::Status status =
      CheckBlas(blas_->cublasSetStream(handle, stream_.handle()), "starting cuBLAS");
  if (status.ok()) {
    blas_handle_ = handle;
  } else {
    blas_->cublasDestroy(handle);
  }
  return status;
}

absl::Status Compute::Multiply(const MatrixProducts& products) {
  const auto& [count, rows, depth, columns, alpha, a, b, c] = products;
  if (std::max({count, rows, depth, columns, a.pitch, b.pitch}) > INT_MAX) {
    return absl::UnimplementedError("on a GPU, a product's sizes must each be below 2^31");
  }
  WEFT_RETURN_IF_ERROR(context_.status());
  const float beta = 0;
  const CurrentDevice current(context_.api(), context_.index());
  const std::lock_guard lock(blas_mutex_);
  // cuBLAS is column-major, so it sees each matrix transposed, and computes c' = b' a'.
  return CheckBlas(
      blas_->cublasSgemmStridedBatched(
          blas_handle_, OperationOf(b), OperationOf(a), static_cast<int>(columns),
          static_cast<int>(rows), static_cast<int>(depth), &alpha, b.data,
          static_cast<int>(b.pitch), b.step, a.data, static_cast<int>(a.pitch), a.step, &beta, c,
          static_cast<int>(columns), rows * columns, static_cast<int>(count)),
      "a matrix product");
}

absl::Status Compute::CheckBlas(int result, std::string_view what) {
  if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  // cuBLAS does not tell a fault of the GPU from its own errors, but the stream does.
  if (const cudaError_t state = context_.api().cudaStreamQuery(stream_.handle());
      state != cudaErrorNotReady) {
    WEFT_RETURN_IF_ERROR(context_.Check(state, what));
  }
  return absl::Status(result == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                                           : absl::StatusCode::kInternal,
                      absl::StrCat(context_.name(), ": ", what, " failed with ",
                                   blas_->cublasGetStatusName(cublasStatus_t(result))));
}

}  // namespace weft::cuda
