// The part of the Assembler that keeps a small file from making a huge graph.

#include <algorithm>
#include <variant>

#include "core/base/size_limits.h"
#include "core/base/status.h"
#include "core/graph/graph_limits.h"
#include "core/graph/onnx/assembler.h"

namespace weft::onnx_import {
namespace {

// What an entry of a map is taken to cost, besides its text.
constexpr uint64_t kBytesPerEntry = 64;

// What a copy allocates. Copies of a tensor share its elements, but libonnx is given its own.
struct CopyCost {
  uint64_t operator()(const Tensor& tensor) const { return tensor.byte_size(); }
  uint64_t operator()(const std::string& text) const { return text.size(); }
  uint64_t operator()(int64_t) const { return 0; }
  uint64_t operator()(float) const { return 0; }
  template <typename T>
  uint64_t operator()(const std::vector<T>& list) const {
    uint64_t bytes = list.size() * sizeof(T);
    for (const T& item : list) bytes += (*this)(item);
    return bytes;
  }
};

uint64_t BytesOfNames(const Facts& facts) {
  uint64_t bytes = 0;
  if (facts.shape) {
    for (const Dim& dim : *facts.shape) bytes += dim.name.size();
  }
  if (facts.elements) {
    for (const Facts::Element& element : *facts.elements) bytes += element.name.size();
  }
  return bytes;
}

struct GraphSize {
  void Add(const Graph& graph) {
    nodes += graph.nodes.size();
    values += graph.values.size();
    for (const Node& node : graph.nodes) {
      for (const auto& [name, body] : node.subgraphs) Add(*body);
    }
  }

  uint64_t nodes = 0;
  uint64_t values = 0;
};

}  // namespace

bool Assembler::Spend(uint64_t count, uint64_t bytes_each) {
  const absl::Status status = tensors_.budget().Spend(count, bytes_each);
  Report(status);
  return status.ok();
}

bool Assembler::SpendOnCopy(const Attribute& attribute) {
  return Spend(kBytesPerEntry + std::visit(CopyCost(), attribute));
}

bool Assembler::SpendOnCopy(const Scope& scope) {
  uint64_t bytes = scope.prefix.size() + scope.module_path.size();
  for (const auto& [domain, version] : scope.opsets) bytes += kBytesPerEntry + domain.size();
  for (const auto& [name, value] : scope.arguments) {
    bytes += kBytesPerEntry + name.size() + std::visit(CopyCost(), value);
  }
  return Spend(bytes);
}

bool Assembler::SpendOnShapes(const Node& node) {
  uint64_t most = 0;
  for (const Facts* input : inference_.InputsOf(node)) {
    if (input != nullptr) most = std::max(most, BytesOfNames(*input));
  }
  return Spend(node.inputs.size() + node.outputs.size(), most);
}

absl::Status Assembler::CheckSize() const {
  GraphSize size;
  size.Add(graph_);
  absl::Status status = CheckCount(size.nodes, kMaxNodes, "nodes");
  status.Update(CheckCount(size.values, kMaxValues, "values"));
  return status.ok() ? status : InvalidArgument("the model ", status.message());
}

}  // namespace weft::onnx_import
