#ifndef CORE_GRAPH_TYPE_CHECK_H_
#define CORE_GRAPH_TYPE_CHECK_H_

#include <functional>
#include <span>

#include "absl/status/status.h"
#include "core/graph/graph.h"

namespace weft {

// Fails, naming the type but not the node, if the node's kernel does not take inputs of these
// types. One that is unknown or left out is DType::kUnknown.
using TypeCheck = std::function<absl::Status(const Node& node, std::span<const DType> inputs)>;

}  // namespace weft

#endif  // CORE_GRAPH_TYPE_CHECK_H_
