#include <algorithm>
#include <span>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "core/graph/rewrite/editor.h"
#include "core/graph/rewrite/passes.h"

namespace weft::rewrite {
namespace {

// Bytes that are equal only if all that was added is equal bit for bit, so 0 differs from -0.
struct Key {
  template <typename T>
    requires std::is_scalar_v<T>
  void Add(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  template <std::ranges::sized_range Range>
  void Add(const Range& range) {
    Add(range.size());
    for (const auto& element : range) Add(element);
  }

  void Add(const Tensor& tensor) {
    Add(tensor.dtype());
    Add(tensor.shape());
    Add(tensor.bytes());
  }

  std::string bytes;
};

std::string KeyOf(const Node& node) {
  Key key;
  key.Add(node.op);
  key.Add(node.domain);
  key.Add(node.opset);
  key.Add(node.inputs);
  key.Add(node.outputs.size());
  for (const ValueId id : node.outputs) key.Add(id == kNoValue);
  for (const auto& [name, attribute] : node.attributes) {
    key.Add(name);
    key.Add(attribute.index());
    std::visit([&](const auto& value) { key.Add(value); }, attribute);
  }
  return std::move(key.bytes);
}

// Exporters write a constant anew for each use, which hides that the users are the same.
void MergeSmallWeights(Graph& graph) {
  std::unordered_map<std::string, ValueId> seen;
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) {
      if (id == kNoValue) continue;
      const std::optional<Weight>& weight = graph.values[id].weight;
      if (!weight || weight->tensor() == nullptr || weight->byte_size() > Weight::kSmallBytes) {
        continue;
      }
      Key key;
      key.Add(*weight->tensor());
      id = seen.try_emplace(std::move(key.bytes), id).first->second;
    }
  }
}

}  // namespace

void MergeCommonSubexpressions(Graph& graph, const KernelCatalog& kernels) {
  MergeSmallWeights(graph);
  std::unordered_map<std::string, std::vector<ValueId>> outputs_by_key;
  // A node that makes one of the graph's outputs then stays for that alone, so outputs keep their
  // names. RemoveDeadCode takes the others.
  Editor::Walk(graph, kernels, [&](Editor& editor, Node& node) {
    if (editor.Matches(node, "Identity", 1))
      return editor.Redirect(node.outputs[0], node.inputs[0]);
    if (!kernels.is_pure(node) || !node.subgraphs.empty()) return;  // A key omits bodies.
    const auto [first, is_new] = outputs_by_key.try_emplace(KeyOf(node), node.outputs);
    if (is_new) return;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNoValue) editor.Redirect(node.outputs[i], first->second[i]);
    }
  });
}

}  // namespace weft::rewrite
