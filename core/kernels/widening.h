// Gives kernels the narrow element types, by converting round them: inputs are widened, the kernel
// computes as usual, and its results are narrowed. Constants are widened once, at load.
//
// Only pure kernels that declare their `types` are changed, and `types` grows to match. A node
// that is known to have one of a kernel's own types runs that kernel directly.

#ifndef CORE_KERNELS_WIDENING_H_
#define CORE_KERNELS_WIDENING_H_

#include "core/executor/kernel_registry.h"

namespace weft::kernels {

// Each kernel that takes float32 then takes float16 and bfloat16. Its float32 outputs are rounded
// to the type of its typed input.
void WidenHalves(KernelRegistry& registry);

// Each kernel that takes int32 then takes integers of 8 and 16 bits. Its int32 outputs lose their
// high bits, so this suits only kernels whose results wrap round, or cannot overflow.
void WidenSmallIntegers(KernelRegistry& registry);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_WIDENING_H_
