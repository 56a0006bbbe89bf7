#ifndef CORE_GRAPH_PLACEMENT_KNOTS_H_
#define CORE_GRAPH_PLACEMENT_KNOTS_H_

#include <span>
#include <vector>

#include "core/graph/graph.h"
#include "core/graph/placement/caches.h"
#include "core/graph/placement/schedule.h"

namespace weft::placement {

// The sets of nodes that must share a stage for the caches to stay where they are.
//
// A knot has the readers of a cache, the producer of its next value, and whatever passes its
// elements on: in attention, all from the keys, through the scores, to the product with the values.
struct Knots {
  Knots(const Graph& graph, const Schedule& schedule, std::span<const Cache> caches);

  // By node: the knot's anchor, which is its first node that is not loose; kNone outside knots.
  std::vector<int> anchors;
  // By node: whether its place in the schedule says nothing of where it should run. Such a node
  // reads only a cache or the shape of an input, and one layer may need that of another.
  std::vector<bool> is_loose;

  // By value.
  std::vector<bool> is_cache;  // An input.
  bool has_caches = false;
};

}  // namespace weft::placement

#endif  // CORE_GRAPH_PLACEMENT_KNOTS_H_
