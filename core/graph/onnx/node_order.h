// What depends on what, among the nodes of a file.

#ifndef CORE_GRAPH_ONNX_NODE_ORDER_H_
#define CORE_GRAPH_ONNX_NODE_ORDER_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace weft::onnx_import {

// The names that the graph's outputs and nodes read, even from within their bodies.
absl::flat_hash_set<std::string_view> NamesReadIn(const onnx::GraphProto& graph);

// The nodes' indices in a topological order that is as close as can be to the given one. Nodes that
// depend on a cycle come last.
std::vector<size_t> SortNodes(std::span<const onnx::NodeProto* const> nodes);

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_NODE_ORDER_H_
