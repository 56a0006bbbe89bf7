#ifndef CORE_GRAPH_PLACEMENT_CUT_SEARCH_H_
#define CORE_GRAPH_PLACEMENT_CUT_SEARCH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/graph/graph.h"
#include "core/graph/placement/cost_model.h"
#include "core/graph/placement/knots.h"
#include "core/graph/placement/schedule.h"
#include "core/graph/placement/sizes.h"

namespace weft::placement {

struct Problem {
  int stages() const { return static_cast<int>(memory_limits.size()); }

  const Graph& graph;
  const Schedule& schedule;
  const Knots& knots;
  const Sizes& sizes;
  const CostModel& costs;
  std::span<const uint64_t> memory_limits;  // One a stage; 0 is no limit.
};

// Cuts the schedule into consecutive runs, one a stage, and returns each node's stage (kNone if it
// is not scheduled). A node with a stage in `pins` gets that stage, whichever run it falls in. No
// cut parts the nodes of a knot, but for the loose ones, which the caller must move.
//
// In order of precedence, the runs fit their limits, leave no stage empty, agree with the pins, and
// trade even costs against cheap cuts. If none fit, they overshoot their limits the least.
std::vector<int> SearchCuts(const Problem& problem, std::span<const int> pins);

}  // namespace weft::placement

#endif  // CORE_GRAPH_PLACEMENT_CUT_SEARCH_H_
