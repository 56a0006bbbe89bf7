#ifndef CORE_GRAPH_PLANNER_H_
#define CORE_GRAPH_PLANNER_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/graph/plan.h"

namespace weft {

struct PartitionedGraph {
  Plan plan;
  // One graph a stage, which may be empty, joined by Send and Recv nodes. Each has only its own
  // values and weights. Its inputs are those of the whole graph's that it reads, under their names.
  // Each distinct output of the whole graph is an output of exactly one stage, under its name.
  std::vector<Graph> stages;
  // The inputs that stay on their workers between steps, each with the output that replaces it, or
  // with "" if every step is fed the same tensor.
  std::map<std::string, std::string> caches;
};

// The share of a worker's memory limit that a plan should leave for what it cannot count: kernels'
// scratch memory, and the pool's rounding of sizes.
inline constexpr double kSpareMemoryShare = 1.0 / 16;

// Estimates shapes, places the nodes and cuts the graph, without reading any large weight. There is
// a stage for each of `memory_limits`, where 0 is no limit. It leaves `spare_share` of each unused.
absl::StatusOr<PartitionedGraph> PlanGraph(const Graph& graph,
                                           std::span<const uint64_t> memory_limits,
                                           const PlanOptions& options, const KernelCatalog& kernels,
                                           double spare_share = 0);

}  // namespace weft

#endif  // CORE_GRAPH_PLANNER_H_
