#include "core/training/autograd/pass_graphs.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "core/base/status.h"

namespace weft::internal {
namespace {

Node MakeNode(std::string_view op, const Graph& graph, std::vector<ValueId> inputs, ValueId output,
              std::optional<int> stage = std::nullopt) {
  return {.name = graph.values[output].name,
          .op = std::string(op),
          .opset = 14,
          .inputs = std::move(inputs),
          .outputs = {output},
          .pipeline_stage = stage};
}

ValueId AddShape(Graph& graph, ValueId of, int stage) {
  const ValueId shape = graph.AddValue({{"shape of " + graph.values[of].name, DType::kInt64}});
  graph.nodes.push_back(MakeNode("Shape", graph, {of}, shape, stage));
  return shape;
}

int StageOf(const Graph& graph, ValueId id) {
  const auto producer = std::ranges::find_if(
      graph.nodes, [&](const Node& node) { return std::ranges::count(node.outputs, id) > 0; });
  return producer == graph.nodes.end() ? 0 : producer->pipeline_stage.value_or(0);
}

}  // namespace

std::string GradientName(std::string_view value) { return absl::StrCat("gradient of ", value); }

absl::StatusOr<PassGraphs> PassGraphs::Make(const PlacedModel& placed, const Mask& inputs) {
  PassGraphs self(placed);
  Graph graph = placed.graph;
  std::vector<ValueId> sources;
  for (const PlacedModel::Variable* parameter : placed.parameters()) {
    sources.push_back(parameter->value);
  }
  size_t next_source = sources.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) sources.push_back(graph.inputs[i]);
  }
  std::vector<ValueId> roots;
  for (const ValueId id : placed.graph.outputs) {
    Output& output = self.outputs_.emplace_back();
    const DType dtype = graph.values[id].dtype;
    if (std::ranges::count(roots, id) > 0) continue;
    if (dtype != DType::kFloat32 && dtype != DType::kUnknown) continue;
    roots.push_back(id);
    output.stage = StageOf(graph, id);
    output.shape = AddShape(graph, id, output.stage);
  }

  WEFT_ASSIGN_OR_RETURN(self.whole_, Differentiate(std::move(graph), roots, sources));
  for (size_t i = 0, next_root = 0; i < self.outputs_.size(); ++i) {
    if (self.outputs_[i].shape == kNoValue) continue;
    const ValueId seed = self.outputs_[i].seed = self.whole_.seeds[next_root++];
    if (seed == kNoValue) continue;
    self.whole_.graph.values[seed].name = GradientName(placed.model.outputs()[i].name);
  }
  for (const bool is_wanted : inputs) {
    self.input_gradients_.push_back(is_wanted ? self.whole_.gradients[next_source++] : kNoValue);
  }
  return self;
}

Mask PassGraphs::differentiable_outputs() const {
  Mask mask;
  for (const Output& output : outputs_) mask.push_back(output.seed != kNoValue);
  return mask;
}

// An output that is given no gradient gets zeros. They are kept out of every sum, because zero
// times an infinity on a branch that nobody used is not a number. What only they fed is then dead
// code.
std::vector<bool> PassGraphs::Seed(const Mask& outputs, Graph& graph,
                                   PlacedModel::Pass& pass) const {
  std::vector<bool> is_live(graph.values.size());
  std::vector<bool> sees_zeros(graph.values.size());
  std::vector<Node> first;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [shape, seed, stage] = outputs_[i];
    if (seed == kNoValue) continue;
    if (outputs[i]) {
      is_live[seed] = true;
      pass.backward_inputs.push_back(seed);
      first.push_back(CheckGradientNode(placed_->model.outputs()[i].name, seed, shape, stage));
    } else {
      sees_zeros[seed] = true;
      first.push_back(MakeNode("ConstantOfShape", graph, {shape}, seed, stage));
    }
  }
  const auto in = [](const std::vector<bool>& set) {
    return [&set](ValueId id) { return id != kNoValue && set[id]; };
  };
  const auto backward = graph.nodes.begin() + static_cast<ptrdiff_t>(pass.first_backward_node);
  for (Node& node : std::span(backward, graph.nodes.end())) {
    const bool has_live_input = std::ranges::any_of(node.inputs, in(is_live));
    const auto is_zero = [&](ValueId id) { return sees_zeros[id] && !is_live[id]; };
    if (has_live_input && node.Is("Add") && std::erase_if(node.inputs, is_zero) > 0) {
      node.op = "Identity";
    }
    for (const ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      is_live[id] = has_live_input;
      sees_zeros[id] = std::ranges::any_of(node.inputs, in(sees_zeros));
    }
  }
  graph.nodes.insert(backward, first.begin(), first.end());
  return is_live;
}

PassGraphs::Cut PassGraphs::CutFor(const Mask& outputs) const {
  Graph graph = whole_.graph;
  PlacedModel::Pass pass{.first_backward_node = whole_.first_backward_node};
  const std::vector<bool> is_live = Seed(outputs, graph, pass);
  const auto reaches = [&](ValueId gradient) { return gradient != kNoValue && is_live[gradient]; };

  Cut cut;
  const size_t first_added = graph.nodes.size();
  for (size_t i = 0; const PlacedModel::Variable* parameter : placed_->parameters()) {
    const ValueId gradient = whole_.gradients[i++];
    cut.parameters.push_back(reaches(gradient));
    if (!reaches(gradient)) continue;
    graph.nodes.push_back(StateNode(state_op::kAccumulate, placed_->KeyOf(*parameter), gradient,
                                    kNoValue, parameter->owner()));
  }
  for (size_t i = 0; const ValueInfo& input : placed_->model.inputs()) {
    const ValueId gradient = input_gradients_[i++];
    cut.inputs.push_back(reaches(gradient));
    if (!reaches(gradient)) continue;
    // Several inputs may have one gradient, and each needs a name for it.
    const ValueId named = graph.AddValue({{GradientName(input.name), DType::kFloat32}});
    graph.nodes.push_back(MakeNode("Identity", graph, {gradient}, named));
    pass.backward_outputs.push_back(named);
  }
  // The checks come first, so that a gradient of the wrong shape adds to nothing on their stage.
  HoistNodes(graph, first_added,
             pass.first_backward_node + std::ranges::count(differentiable_outputs(), true));
  cut.programs = placed_->CutPass(graph, pass);
  return cut;
}

Graph SumGraph() {
  Graph graph;
  const auto add_value = [&](const char* name) {
    return graph.AddValue({{name, DType::kFloat32}});
  };
  graph.inputs = {add_value(kFirstTerm), add_value(kSecondTerm)};
  graph.outputs = {add_value(kSumOfTerms)};
  const ValueId shape = AddShape(graph, graph.inputs[0], /*stage=*/0);
  graph.nodes.push_back(CheckGradientNode(/*name=*/"", graph.inputs[1], shape, /*stage=*/0));
  graph.nodes.push_back(MakeNode("Add", graph, graph.inputs, graph.outputs[0]));
  return graph;
}

PartitionedGraph CutGradientReads(const PlacedModel& placed, const Mask& parameters) {
  Graph graph{.values = placed.graph.values};
  for (size_t i = 0; const PlacedModel::Variable* parameter : placed.parameters()) {
    if (!parameters[i++]) continue;
    graph.outputs.push_back(graph.AddValue({{parameter->name, DType::kFloat32}}));
    graph.nodes.push_back(StateNode(state_op::kReadSum, placed.KeyOf(*parameter), kNoValue,
                                    graph.outputs.back(), parameter->owner()));
  }
  return placed.Cut(graph);
}

}  // namespace weft::internal
