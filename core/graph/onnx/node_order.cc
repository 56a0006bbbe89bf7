#include "core/graph/onnx/node_order.h"

#include <functional>
#include <queue>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

// Its inputs, and what its bodies read from outside themselves.
std::vector<std::string_view> NamesReadBy(const onnx::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& body = attribute.g();
    absl::flat_hash_set<std::string_view> captured = NamesReadIn(body);
    for (const auto& input : body.input()) captured.erase(input.name());
    for (const auto& tensor : body.initializer()) captured.erase(tensor.name());
    for (const auto& sparse : body.sparse_initializer()) captured.erase(sparse.values().name());
    for (const onnx::NodeProto& inner : body.node()) {
      for (const std::string& name : inner.output()) captured.erase(name);
    }
    names.insert(names.end(), captured.begin(), captured.end());
  }
  return names;
}

}  // namespace

absl::flat_hash_set<std::string_view> NamesReadIn(const onnx::GraphProto& graph) {
  absl::flat_hash_set<std::string_view> names;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string_view name : NamesReadBy(node)) names.insert(name);
  }
  for (const auto& output : graph.output()) names.insert(output.name());
  return names;
}

std::vector<size_t> SortNodes(std::span<const onnx::NodeProto* const> nodes) {
  absl::flat_hash_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i]->output()) producers.emplace(name, i);
  }
  producers.erase("");
  std::vector<std::vector<size_t>> consumers(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : NamesReadBy(*nodes[i])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      consumers[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t consumer : consumers[order.back()]) {
      if (--waiting[consumer] == 0) ready.push(consumer);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (waiting[i] > 0) order.push_back(i);
  }
  return order;
}

}  // namespace weft::onnx_import
