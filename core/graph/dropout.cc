#include "core/graph/dropout.h"

#include <memory>
#include <utility>

namespace weft {

bool IsRandomDropout(const Node& node) {
  return node.Is("Dropout") && node.inputs.size() == 3 && node.inputs[2] != kNoValue;
}

void TurnOffDropout(Node& node) {
  if (IsRandomDropout(node)) node.inputs.resize(node.inputs[1] == kNoValue ? 1 : 2);
}

void TurnOffDropout(Graph& graph) {
  for (Node& node : graph.nodes) {
    TurnOffDropout(node);
    for (auto& [name, body] : node.subgraphs) {
      auto copy = std::make_shared<Graph>(*body);
      TurnOffDropout(*copy);
      body = std::move(copy);
    }
  }
}

}  // namespace weft
