#ifndef CORE_GRAPH_REWRITE_OPTIMIZE_H_
#define CORE_GRAPH_REWRITE_OPTIMIZE_H_

#include "absl/status/status.h"
#include "core/graph/graph.h"

namespace weft {

// Rewrites one stage so that it runs faster: folds constants, fuses nodes into operators of the
// internal domain, and drops the nodes and weights that nothing needs. The inputs and outputs keep
// their order, and nodes that are not pure are kept.
absl::Status Optimize(Graph& graph, const KernelCatalog& kernels);

// The same, where the bodies of If, Loop and Scan have other kernels than the stage itself has.
absl::Status Optimize(Graph& graph, const KernelCatalog& kernels, const KernelCatalog& in_bodies);

}  // namespace weft

#endif  // CORE_GRAPH_REWRITE_OPTIMIZE_H_
