// Every kernel. Each is a struct that is its launch's one argument, and that does nothing if it is
// all zeros. Its symbol in the fatbin is its name.

#ifndef PLUGINS_CUDA_DEVICE_CODE_CATALOG_H_
#define PLUGINS_CUDA_DEVICE_CODE_CATALOG_H_

#include <type_traits>

#include "plugins/cuda/device_code/elementwise.h"
#include "plugins/cuda/device_code/movement.h"
#include "plugins/cuda/device_code/rows.h"
#include "plugins/cuda/device_code/threads.h"

#define WEFT_CUDA_KERNELS(F) \
  F(BinaryKernel)            \
  F(CastKernel)              \
  F(CopyKernel)              \
  F(EpilogueKernel)          \
  F(GatherKernel)            \
  F(LayerNormKernel)         \
  F(PredicateKernel)         \
  F(ReduceKernel)            \
  F(SelectKernel)            \
  F(SoftmaxKernel)           \
  F(StoreKernel)             \
  F(TriangleKernel)          \
  F(UnaryKernel)

namespace weft::cuda {

#define WEFT_NAME(Kernel) #Kernel,
inline constexpr const char* kKernelNames[] = {WEFT_CUDA_KERNELS(WEFT_NAME)};
#undef WEFT_NAME

// Its place in kKernelNames. It does not compile for a struct that is not in the catalog.
template <typename Kernel>
constexpr int KernelNumber() {
#define WEFT_MATCH(Other) std::is_same_v<Kernel, Other>,
  constexpr bool kMatches[] = {WEFT_CUDA_KERNELS(WEFT_MATCH)};
#undef WEFT_MATCH
  int number = 0;
  while (!kMatches[number]) ++number;
  return number;
}

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_CATALOG_H_
