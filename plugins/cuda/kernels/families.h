// The families of operators, each in the file of its name. Their kernels may assume what
// operators.cc checks: that each input is in the right place, and has a type that they take.

#ifndef PLUGINS_CUDA_KERNELS_FAMILIES_H_
#define PLUGINS_CUDA_KERNELS_FAMILIES_H_

#include <functional>
#include <utility>

#include "core/executor/kernel_registry.h"
#include "core/graph/graph.h"
#include "core/kernels/support.h"
#include "plugins/cuda/kernels/gpu.h"

namespace weft::cuda {

void RegisterElementwise(const Gpu& gpu, KernelRegistry& registry);
void RegisterMovement(const Gpu& gpu, KernelRegistry& registry);
void RegisterProducts(const Gpu& gpu, KernelRegistry& registry);
void RegisterRows(const Gpu& gpu, KernelRegistry& registry);

// A factory for a kernel that calls `compute(arguments..., context)`.
template <typename Function, typename... Arguments>
KernelFactory Calling(Function compute, Arguments... arguments) {
  return [bound = std::bind_front(compute, std::move(arguments)...)](
             KernelSetup&) -> kernels::KernelOr { return kernels::MakeKernel(bound); };
}

// `def`, for the operator of that name in fused_ops.h.
inline KernelDef Fused(KernelDef def) {
  def.domain = kInternalDomain;
  return def;
}

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_KERNELS_FAMILIES_H_
