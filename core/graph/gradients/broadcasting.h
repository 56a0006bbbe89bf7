// Sums that undo broadcasting. They add no node where the known shapes rule it out.

#ifndef CORE_GRAPH_GRADIENTS_BROADCASTING_H_
#define CORE_GRAPH_GRADIENTS_BROADCASTING_H_

#include <vector>

#include "core/graph/gradients/backward.h"

namespace weft::gradients {

// Sums `gradient` down to the forward value `target`, which was broadcast with `others`.
ValueId SumTo(Backward& b, ValueId gradient, ValueId target, const std::vector<Dims>& others);

// The same for the node's input `index`, which was broadcast with all its other inputs.
ValueId SumToInput(Backward& b, ValueId gradient, int index);

// The same where only the running step knows the target's shape.
ValueId SumToShape(Backward& b, ValueId gradient, ValueId shape);

}  // namespace weft::gradients

#endif  // CORE_GRAPH_GRADIENTS_BROADCASTING_H_
