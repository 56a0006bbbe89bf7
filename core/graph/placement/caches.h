#ifndef CORE_GRAPH_PLACEMENT_CACHES_H_
#define CORE_GRAPH_PLACEMENT_CACHES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace weft::placement {

// An input whose tensor stays on a worker from one step to the next.
struct Cache {
  ValueId input = kNoValue;
  // What the next step is fed in its place. With none, every step is fed the same tensor.
  ValueId output = kNoValue;
};

// Those of `feedback`, which is PlanOptions's, and those with the names that exporters use.
absl::StatusOr<std::vector<Cache>> FindCaches(const Graph& graph,
                                              const std::map<std::string, std::string>& feedback);

}  // namespace weft::placement

#endif  // CORE_GRAPH_PLACEMENT_CACHES_H_
