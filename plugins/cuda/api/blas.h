// The functions of cuBLAS that the cuda plugin uses.

#ifndef PLUGINS_CUDA_API_BLAS_H_
#define PLUGINS_CUDA_API_BLAS_H_

#include <cublas_v2.h>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "plugins/cuda/api/library.h"

#define WEFT_CUDA_BLAS_FUNCTIONS(F) \
  F(cublasCreate)                   \
  F(cublasDestroy)                  \
  F(cublasGetStatusName)            \
  F(cublasSetStream)                \
  F(cublasSgemmStridedBatched)

namespace weft::cuda {

struct BlasApi {
  WEFT_SYMBOL_TABLE(WEFT_CUDA_BLAS_FUNCTIONS)

  // Loads libcublas, or the file that WEFT_CUDA_BLAS_LIBRARY names, on the first call.
  static absl::StatusOr<const BlasApi*> Get() {
    static const absl::NoDestructor<absl::StatusOr<BlasApi>> api(LoadTable<BlasApi>(
        {"WEFT_CUDA_BLAS_LIBRARY", absl::StrCat("libcublas.so.", CUBLAS_VER_MAJOR)}));
    if (!api->ok()) return api->status();
    return &api->value();
  }
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_API_BLAS_H_
