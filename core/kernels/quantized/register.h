#ifndef CORE_KERNELS_QUANTIZED_REGISTER_H_
#define CORE_KERNELS_QUANTIZED_REGISTER_H_

#include "core/executor/kernel_registry.h"

namespace weft {

// Adds the operators that make, read and multiply quantised tensors: ONNX's, ONNX Runtime's, and
// those that Optimize makes.
void RegisterQuantizedKernels(KernelRegistry& registry);

}  // namespace weft

#endif  // CORE_KERNELS_QUANTIZED_REGISTER_H_
