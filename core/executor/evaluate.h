// Running kernels outside a session: for constant folding, shape estimation and tests.

#ifndef CORE_EXECUTOR_EVALUATE_H_
#define CORE_EXECUTOR_EVALUATE_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"
#include "core/graph/graph.h"
#include "core/graph/type_check.h"

namespace weft {

// Compiles `graph` and runs it once on this thread, with this thread's ParallelFor team.
absl::StatusOr<std::vector<Tensor>> EvaluateGraph(const KernelRegistry& registry, Graph graph,
                                                  std::span<const Tensor> inputs);

// Runs one node, whose value ids matter only in whether they are kNoValue. See Evaluator.
absl::StatusOr<std::vector<Tensor>> EvaluateNode(const KernelRegistry& registry, const Node& node,
                                                 std::span<const Tensor> inputs);

// Answers graph passes' questions from `registry`, which must outlive the result.
KernelCatalog CatalogOf(const KernelRegistry& registry);

// Likewise, from each KernelDef's `types`.
TypeCheck TypeCheckOf(const KernelRegistry& registry);

}  // namespace weft

#endif  // CORE_EXECUTOR_EVALUATE_H_
