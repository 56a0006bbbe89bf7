// The families of general operators, each in the file of its name.

#ifndef CORE_KERNELS_FAMILIES_H_
#define CORE_KERNELS_FAMILIES_H_

#include "core/executor/kernel_registry.h"

namespace weft::kernels {

void RegisterActivations(KernelRegistry& registry);
void RegisterArithmetic(KernelRegistry& registry);
void RegisterBitwise(KernelRegistry& registry);
void RegisterBlocks(KernelRegistry& registry);
void RegisterCast(KernelRegistry& registry);
void RegisterCumulative(KernelRegistry& registry);
void RegisterDetection(KernelRegistry& registry);
void RegisterExtremes(KernelRegistry& registry);
void RegisterGather(KernelRegistry& registry);
void RegisterGenerators(KernelRegistry& registry);
void RegisterGridSample(KernelRegistry& registry);
void RegisterLayout(KernelRegistry& registry);
void RegisterLinearAlgebra(KernelRegistry& registry);
void RegisterLogic(KernelRegistry& registry);
void RegisterPadding(KernelRegistry& registry);
void RegisterRandom(KernelRegistry& registry);
void RegisterReductions(KernelRegistry& registry);
void RegisterResize(KernelRegistry& registry);
void RegisterScatter(KernelRegistry& registry);
void RegisterSelection(KernelRegistry& registry);
void RegisterSpectra(KernelRegistry& registry);
void RegisterUnary(KernelRegistry& registry);
void RegisterViews(KernelRegistry& registry);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_FAMILIES_H_
