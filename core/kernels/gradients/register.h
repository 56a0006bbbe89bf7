#ifndef CORE_KERNELS_GRADIENTS_REGISTER_H_
#define CORE_KERNELS_GRADIENTS_REGISTER_H_

#include "core/executor/kernel_registry.h"

namespace weft {

// Adds the operators of core/graph/gradients/gradient_ops.h.
void RegisterGradientKernels(KernelRegistry& registry);

}  // namespace weft

#endif  // CORE_KERNELS_GRADIENTS_REGISTER_H_
