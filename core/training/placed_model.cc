#include "core/training/placed_model.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/executor/evaluate.h"
#include "core/graph/dropout.h"
#include "core/session/model_state.h"

namespace weft::internal {
namespace {

// The plan lists a node that reads only weights in each stage that needs it. The first gets it.
void AssignStages(const Plan& plan, Graph& graph) {
  absl::flat_hash_map<std::string_view, int> stages;
  for (int stage = 0; stage < std::ssize(plan.stages); ++stage) {
    for (const std::string& node : plan.stages[stage].nodes) stages.try_emplace(node, stage);
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !stages.contains(node.name); });
  for (Node& node : graph.nodes) node.pipeline_stage = stages.at(node.name);
}

std::vector<PlacedModel::Variable> FindVariables(const Graph& graph,
                                                 const ParameterReport& report) {
  absl::flat_hash_set<std::string_view> trainable;
  for (const ParameterInfo& info : report.initializers) {
    if (info.trainable) trainable.insert(info.name);
  }
  std::vector<std::set<int>> readers(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id != kNoValue) readers[id].insert(node.pipeline_stage.value_or(0));
    }
  }
  std::vector<PlacedModel::Variable> variables;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& value = graph.values[id];
    if (!value.weight || value.weight->dtype != DType::kFloat32 || readers[id].empty()) continue;
    const bool is_trainable = trainable.contains(value.name);
    if (!is_trainable && value.weight->byte_size() <= Weight::kSmallBytes) continue;
    variables.push_back({id, value.name, is_trainable, {readers[id].begin(), readers[id].end()}});
  }
  return variables;
}

PartitionedGraph DefineVariables(const PlacedModel& placed) {
  PartitionedGraph parts{.plan = {.stages = placed.plan.stages},
                         .stages = std::vector<Graph>(placed.plan.stages.size())};
  for (const PlacedModel::Variable& variable : placed.variables) {
    for (const int stage : variable.stages) {
      Graph& graph = parts.stages[stage];
      graph.nodes.push_back(
          StateNode(variable.is_trainable ? state_op::kDefine : state_op::kDefineFrozen,
                    placed.KeyOf(variable), graph.AddValue(placed.graph.values[variable.value]),
                    kNoValue, stage));
    }
  }
  return parts;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const PlacedModel>> PlacedModel::Load(
    const Model& model, std::shared_ptr<Deployment> deployment, const ParameterOptions& options) {
  const ModelState& source = ModelState::Of(model);
  auto placed = std::make_shared<PlacedModel>(model, std::move(deployment));
  Deployment& workers = *placed->deployment;
  WEFT_ASSIGN_OR_RETURN(placed->report, ListParameters(model, options));
  placed->graph = source.graph;
  TurnOffDropout(placed->graph);
  WEFT_ASSIGN_OR_RETURN(PartitionedGraph parts,
                        workers.Partition(placed->graph, CatalogOf(*source.kernels)));
  placed->plan = std::move(parts.plan);
  AssignStages(placed->plan, placed->graph);
  placed->variables = FindVariables(placed->graph, placed->report);
  placed->scope = workers.epoch()->NewName();
  // Optimising would merge small parameters that happen to start equal.
  WEFT_ASSIGN_OR_RETURN(placed->definitions,
                        workers.Load(DefineVariables(*placed), /*optimize=*/false));
  return placed;
}

std::vector<const PlacedModel::Variable*> PlacedModel::parameters() const {
  std::vector<const Variable*> trainable;
  for (const Variable& variable : variables) {
    if (variable.is_trainable) trainable.push_back(&variable);
  }
  return trainable;
}

PartitionedGraph PlacedModel::ShareParameters() const {
  Graph sharing{.values = graph.values};
  for (const Variable* variable : parameters()) {
    if (variable->stages.size() == 1) continue;
    const ValueInfo& info = graph.values[variable->value];
    const ValueId original = sharing.AddValue({info});
    for (const int stage : variable->stages) {
      sharing.nodes.push_back(
          stage == variable->owner()
              ? StateNode(state_op::kRead, KeyOf(*variable), kNoValue, original, stage)
              : StateNode(state_op::kAssign, KeyOf(*variable), original, kNoValue, stage));
    }
  }
  return Cut(sharing);
}

void HoistNodes(Graph& graph, size_t first, size_t earliest) {
  // A node's rank is one more than the index of the unmoved node that it is, or that it follows.
  std::vector<size_t> ranks(graph.nodes.size());
  std::vector<size_t> ready_at(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    size_t& rank = ranks[index] = index < first ? index + 1 : earliest;
    for (const ValueId id : node.inputs) {
      if (id != kNoValue) rank = std::max(rank, ready_at[id]);
    }
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) ready_at[id] = rank;
    }
  }
  std::vector<size_t> order(graph.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return ranks[index]; });
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (const size_t index : order) graph.nodes.push_back(std::move(nodes[index]));
}

}  // namespace weft::internal
