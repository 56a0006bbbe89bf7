#ifndef CORE_TRAINING_STATE_KERNELS_H_
#define CORE_TRAINING_STATE_KERNELS_H_

#include <memory>

#include "core/executor/kernel_registry.h"
#include "core/session/server/resources.h"
#include "core/training/worker_state.h"

namespace weft::internal {

// Adds the kernels of the operators in state_nodes.h. `resources` must outlive them.
void RegisterStateKernels(const WorkerResources& resources,
                          const std::shared_ptr<VariableTable>& variables,
                          KernelRegistry& registry);

}  // namespace weft::internal

#endif  // CORE_TRAINING_STATE_KERNELS_H_
