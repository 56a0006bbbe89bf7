// Gathers a plan's edges into as few arrows as can be drawn apart.

#ifndef TOOLS_WEFT_PICTURE_BUNDLES_H_
#define TOOLS_WEFT_PICTURE_BUNDLES_H_

#include <cstdint>
#include <vector>

#include "core/graph/plan.h"

namespace weft::cli {

// All the edges from one stage to another.
struct Bundle {
  // Whether it passes other stages by, and so must run beside them.
  bool skips() const { return to != from + 1; }

  int from = 0;
  int to = 0;
  uint64_t bytes = 0;
  std::vector<Plan::Edge> edges;  // The largest first.
  // If it skips, where it runs, from 0. Those from one stage share a lane, and branch off it.
  int lane = 0;
};

// In order of `to`, and then of `lane`, so that arrows to one stage do not cross one another.
std::vector<Bundle> BundleEdges(const Plan& plan);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_PICTURE_BUNDLES_H_
