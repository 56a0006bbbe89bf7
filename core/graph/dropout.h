// Whether a Dropout can drop shows in its form. The importer takes away a training_mode input that
// can have no effect, so a node that still has one counts as random, and any other is a pure view.

#ifndef CORE_GRAPH_DROPOUT_H_
#define CORE_GRAPH_DROPOUT_H_

#include "core/graph/graph.h"

namespace weft {

bool IsRandomDropout(const Node& node);

// Takes away training_mode, if the node is a Dropout.
void TurnOffDropout(Node& node);

// The same for every node, those in bodies too.
void TurnOffDropout(Graph& graph);

}  // namespace weft

#endif  // CORE_GRAPH_DROPOUT_H_
