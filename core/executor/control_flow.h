#ifndef CORE_EXECUTOR_CONTROL_FLOW_H_
#define CORE_EXECUTOR_CONTROL_FLOW_H_

#include "core/executor/kernel_registry.h"

namespace weft {

// Adds the kernels of If, Loop and Scan. core/graph/subgraphs.h describes their nodes.
void RegisterControlFlowKernels(KernelRegistry& registry);

}  // namespace weft

#endif  // CORE_EXECUTOR_CONTROL_FLOW_H_
