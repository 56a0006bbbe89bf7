#include "core/kernels/quantized/register.h"

#include "core/kernels/quantized/families.h"

namespace weft {

void RegisterQuantizedKernels(KernelRegistry& registry) {
  quantized::RegisterConversions(registry);
  quantized::RegisterIntegerConv(registry);
  quantized::RegisterIntegerMatMul(registry);
  quantized::RegisterMatMulNBits(registry);
}

}  // namespace weft
