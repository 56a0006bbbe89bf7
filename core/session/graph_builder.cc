#include "core/session/graph_builder.h"

#include <set>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/executor/evaluate.h"
#include "core/graph/onnx_import.h"
#include "core/session/default_kernels.h"

namespace weft {
namespace {

// Makes up names for `items` that have none, and refuses two that were given the same.
template <typename Item, typename Suggest>
absl::Status CompleteNames(std::vector<Item>& items, std::string_view kind, Suggest suggest) {
  std::set<std::string> taken;
  for (const Item& item : items) {
    if (!item.name.empty() && !taken.insert(item.name).second) {
      return InvalidArgument("two ", kind, " are called \"", item.name, "\"");
    }
  }
  for (size_t i = 0; i < items.size(); ++i) {
    if (!items[i].name.empty()) continue;
    std::string name = suggest(i);
    while (!taken.insert(name).second) name += '_';
    items[i].name = std::move(name);
  }
  return absl::OkStatus();
}

absl::Status NameEverything(Graph& graph) {
  WEFT_RETURN_IF_ERROR(CompleteNames(
      graph.nodes, "nodes", [&](size_t i) { return absl::StrCat(graph.nodes[i].op, "_", i); }));
  std::vector<std::string> sources(graph.values.size(), "");
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      sources[node.outputs[i]] = absl::StrCat(node.name, ":", i);
    }
  }
  return CompleteNames(graph.values, "inputs or outputs", [&](size_t i) {
    return sources[i].empty() ? absl::StrCat("constant_", i) : sources[i];
  });
}

}  // namespace

struct GraphBuilder::State {
  Value Add(weft::Value value) { return {&graph, graph.AddValue(std::move(value))}; }

  Value AddInput(ValueInfo info) {
    if (info.name.empty()) first_error.Update(InvalidArgument("an input needs a name"));
    const Value input = Add({std::move(info)});
    graph.inputs.push_back(input.id_);
    return input;
  }

  ValueId IdOf(const Value& value) {
    if (value.graph_ == &graph || value.graph_ == nullptr) return value.id_;
    first_error.Update(InvalidArgument("a value of another GraphBuilder was used"));
    return kNoValue;
  }

  int opset = 0;
  Graph graph;
  absl::Status first_error;
};

GraphBuilder::GraphBuilder(int opset) : state_(std::make_unique<State>(opset)) {}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

GraphBuilder::Value GraphBuilder::Input(std::string name, DType dtype, std::vector<Dim> shape) {
  return state_->AddInput({std::move(name), dtype, std::move(shape)});
}

GraphBuilder::Value GraphBuilder::InputOfAnyShape(std::string name, DType dtype) {
  return state_->AddInput({std::move(name), dtype});
}

GraphBuilder::Value GraphBuilder::Constant(Tensor tensor) {
  if (!tensor) state_->first_error.Update(InvalidArgument("a constant is a null tensor"));
  ValueInfo info{"", tensor.dtype(),
                 std::vector<Dim>(tensor.shape().begin(), tensor.shape().end())};
  return state_->Add({std::move(info), Weight::Of(std::move(tensor))});
}

GraphBuilder::Value GraphBuilder::Initializer(std::string name, Tensor tensor) {
  if (name.empty()) state_->first_error.Update(InvalidArgument("an initializer needs a name"));
  const Value constant = Constant(std::move(tensor));
  weft::Value& value = state_->graph.values[constant.id_];
  value.name = std::move(name);
  value.is_initializer = true;
  return constant;
}

GraphBuilder::Value GraphBuilder::Op(std::string op, const std::vector<Value>& inputs,
                                     Attributes attributes, NodeOptions options) {
  return OpWithOutputs(1, std::move(op), inputs, std::move(attributes), std::move(options))[0];
}

std::vector<GraphBuilder::Value> GraphBuilder::OpWithOutputs(int outputs, std::string op,
                                                             const std::vector<Value>& inputs,
                                                             Attributes attributes,
                                                             NodeOptions options) {
  Node node{
      .name = std::move(options.name),
      .op = std::move(op),
      .domain = options.domain,
      .opset = options.domain.empty() ? state_->opset : 1,
      .attributes = std::move(attributes),
      .pipeline_stage = options.stage,
  };
  for (const Value& input : inputs) node.inputs.push_back(state_->IdOf(input));
  std::vector<Value> results;
  for (int i = 0; i < outputs; ++i) {
    results.push_back(state_->Add({}));
    node.outputs.push_back(results.back().id_);
  }
  state_->graph.nodes.push_back(std::move(node));
  return results;
}

void GraphBuilder::Output(std::string name, Value value) {
  Graph& graph = state_->graph;
  ValueId id = state_->IdOf(value);
  if (id == kNoValue || name.empty()) {
    state_->first_error.Update(InvalidArgument("output \"", name, "\" needs a name and a value"));
    return;
  }
  // A value has one name, so an input, or an earlier output, needs a second value for a second one.
  if (!graph.values[id].name.empty() && graph.values[id].name != name) {
    id = Op("Identity", {value}).id_;
  }
  graph.values[id].name = std::move(name);
  graph.outputs.push_back(id);
}

absl::StatusOr<Model> GraphBuilder::Build(std::shared_ptr<const KernelRegistry> kernels) const {
  WEFT_RETURN_IF_ERROR(state_->first_error);
  kernels = internal::OrBuiltin(std::move(kernels));
  Graph graph = state_->graph;
  WEFT_RETURN_IF_ERROR(NameEverything(graph));
  WEFT_RETURN_IF_ERROR(FinishGraph(graph, CatalogOf(*kernels), TypeCheckOf(*kernels)));
  return Model::Wrap(std::move(graph), std::move(kernels));
}

}  // namespace weft
