#include "core/graph/emitter.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/onnx/inference.h"
#include "core/graph/onnx/schema.h"

namespace weft {
namespace {

using onnx_import::Facts;

std::vector<Facts> InferOutputs(const Graph& graph, const Node& node) {
  std::vector<Facts> facts(node.inputs.size());
  std::vector<const Facts*> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] == kNoValue) continue;
    facts[i] = onnx_import::FactsOf(graph.values[node.inputs[i]]);
    inputs[i] = &facts[i];
  }
  absl::StatusOr<std::vector<Facts>> outputs = onnx_import::InferOutputs(node, inputs);
  if (!outputs.ok()) {
    // ONNX refuses some shapes that the kernels take, such as empty ones. The types still follow.
    for (Facts& input : facts) input = {input.dtype};
    outputs = onnx_import::InferOutputs(node, inputs);
  }
  return std::move(outputs).value_or(std::vector<Facts>(node.outputs.size()));
}

}  // namespace

std::string Emitter::Names::Invent(const std::string& wanted) {
  std::string name = wanted;
  while (!next_suffix_.emplace(name, 1).second) {
    name = absl::StrCat(wanted, "_", next_suffix_[wanted]++);
  }
  return name;
}

Emitter::Emitter(Graph& graph) : graph_(graph) {
  for (const Node& node : graph.nodes) node_names_.Reserve(node.name);
  for (const Value& value : graph.values) value_names_.Reserve(value.name);
}

void Emitter::SetScope(std::string prefix, std::optional<int> stage) {
  prefix_ = std::move(prefix);
  stage_ = stage;
}

ValueId Emitter::Op(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  return Emit({.op = std::string(op),
               .opset = kOpset,
               .inputs = std::move(inputs),
               .attributes = std::move(attributes)},
              1)[0];
}

ValueId Emitter::Internal(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                          ValueInfo result) {
  const ValueId id = Emit({.op = std::string(op),
                           .domain = std::string(kInternalDomain),
                           .opset = 1,
                           .inputs = std::move(inputs),
                           .attributes = std::move(attributes)},
                          1)[0];
  graph_.values[id].dtype = result.dtype;
  graph_.values[id].shape = std::move(result.shape);
  return id;
}

std::vector<ValueId> Emitter::Emit(Node node, int outputs) {
  node.name = node_names_.Invent(absl::StrCat(prefix_, "/", node.op));
  node.pipeline_stage = stage_;
  node.outputs.clear();
  for (int i = 0; i < outputs; ++i) {
    node.outputs.push_back(AddValue({.name = absl::StrCat(node.name, ":", i)}));
  }
  std::vector<Facts> facts = InferOutputs(graph_, node);
  for (int i = 0; i < outputs; ++i) {
    graph_.values[node.outputs[i]].dtype = facts[i].dtype;
    graph_.values[node.outputs[i]].shape = std::move(facts[i].shape);
  }
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

ValueId Emitter::Input(ValueInfo info) {
  return graph_.inputs.emplace_back(AddValue(std::move(info)));
}

ValueId Emitter::Constant(Tensor tensor) {
  std::string key;
  if (tensor.byte_size() <= Weight::kSmallBytes) {
    key = tensor.type_string().append(tensor.data<char>(), tensor.byte_size());
    if (const auto found = constants_.find(key); found != constants_.end()) return found->second;
  }
  const ValueId id = AddValue({absl::StrCat(prefix_, "/constant"), tensor.dtype(),
                               std::vector<Dim>(tensor.shape().begin(), tensor.shape().end())});
  graph_.values[id].weight = Weight::Of(std::move(tensor));
  if (!key.empty()) constants_.emplace(std::move(key), id);
  return id;
}

ValueId Emitter::Ints(const Shape& values) {
  return Constant(Tensor::Of<int64_t>({std::ssize(values)}, std::span<const int64_t>(values)));
}

ValueId Emitter::AddValue(ValueInfo info) {
  info.name = value_names_.Invent(info.name);
  return graph_.AddValue({std::move(info)});
}

}  // namespace weft
