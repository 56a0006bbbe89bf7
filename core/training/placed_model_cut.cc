// Cuts a graph whose nodes have their stages into a forward and a backward program.

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/executor/evaluate.h"
#include "core/session/model_state.h"
#include "core/training/placed_model.h"

namespace weft::internal {
namespace {

constexpr int kNone = -1;

enum Half : uint8_t { kForward, kBackward };

// One stage of one half, while it is being built.
struct StageGraph {
  struct Local {
    ValueId id = kNoValue;
    int position = 0;  // Of the node that makes it.
  };

  // A position is the index of a node of the whole graph. Nodes that share one keep their order.
  void Add(int position, Node node) { nodes.emplace_back(position, std::move(node)); }

  Graph Finish() && {
    std::ranges::stable_sort(nodes, {}, &std::pair<int, Node>::first);
    for (auto& [position, node] : nodes) graph.nodes.push_back(std::move(node));
    return std::move(graph);
  }

  Graph graph;
  std::vector<std::pair<int, Node>> nodes;
  absl::flat_hash_map<ValueId, Local> locals;  // By the whole graph's id.
};

class Cutter {
 public:
  Cutter(const PlacedModel& placed, const Graph& graph, const PlacedModel::Pass& pass)
      : placed_(placed), graph_(graph), pass_(pass), facts_(graph.values.size()) {
    for (std::vector<StageGraph>& half : stages_) half.resize(placed.plan.stages.size());
  }

  PlacedModel::Halves Run() && {
    const KernelCatalog kernels = CatalogOf(*ModelState::Of(placed_.model).kernels);
    const std::vector<int> node_stages = LearnFacts(kernels);
    for (const int index : NodesToRun(kernels)) {
      CopyNode(HalfOf(index), node_stages[index], index, /*position=*/index);
    }
    AddOutputs(kForward, graph_.outputs);
    AddOutputs(kBackward, pass_.backward_outputs);
    return {Finish(kForward), Finish(kBackward)};
  }

 private:
  struct Facts {
    const PlacedModel::Variable* variable = nullptr;
    bool is_constant = false;
    int producer = kNone;
    int stage = kNone;  // Where it is made. Inputs and constants can be had anywhere.
    Half half = kForward;
  };

  Half HalfOf(int node) const {
    return std::cmp_less(node, pass_.first_backward_node) ? kForward : kBackward;
  }
  int end() const { return static_cast<int>(graph_.nodes.size()); }

  // Returns each node's stage.
  std::vector<int> LearnFacts(const KernelCatalog& kernels) {
    for (size_t id = 0; id < facts_.size(); ++id) {
      facts_[id].is_constant = graph_.values[id].weight.has_value();
    }
    for (const PlacedModel::Variable& variable : placed_.variables) {
      facts_[variable.value] = {.variable = &variable, .stage = variable.owner()};
    }
    for (const ValueId id : pass_.backward_inputs) facts_[id].half = kBackward;
    std::vector<int> stages;
    for (int index = 0; index < end(); ++index) {
      const Node& node = graph_.nodes[index];
      bool folds = kernels.is_pure(node);
      int latest = 0;
      for (const ValueId id : node.inputs) {
        if (id == kNoValue) continue;
        folds = folds && facts_[id].is_constant;
        latest = std::max(latest, facts_[id].stage);
      }
      stages.push_back(node.pipeline_stage.value_or(latest));
      for (const ValueId id : node.outputs) {
        if (id == kNoValue) continue;
        facts_[id] = {.is_constant = folds,
                      .producer = index,
                      .stage = folds ? kNone : stages.back(),
                      .half = HalfOf(index)};
      }
    }
    return stages;
  }

  // In order, and without those that make constants.
  std::vector<int> NodesToRun(const KernelCatalog& kernels) const {
    std::vector<bool> is_needed(graph_.nodes.size());
    const auto need = [&](ValueId id) {
      if (id == kNoValue || facts_[id].is_constant || facts_[id].producer == kNone) return;
      is_needed[facts_[id].producer] = true;
    };
    std::ranges::for_each(graph_.outputs, need);
    std::ranges::for_each(pass_.backward_outputs, need);
    std::vector<int> running;
    for (int index = end() - 1; index >= 0; --index) {
      if (!is_needed[index] && kernels.is_pure(graph_.nodes[index])) continue;
      running.push_back(index);
      std::ranges::for_each(graph_.nodes[index].inputs, need);
    }
    std::ranges::reverse(running);
    return running;
  }

  ValueId Declare(StageGraph& part, ValueId id, int position) {
    if (id == kNoValue) return kNoValue;
    Value value = graph_.values[id];
    if (facts_[id].variable != nullptr) value.weight.reset();
    return (part.locals[id] = {part.graph.AddValue(std::move(value)), position}).id;
  }

  void CopyNode(Half half, int stage, int index, int position) {
    StageGraph& part = stages_[half][stage];
    Node node = graph_.nodes[index];
    for (ValueId& id : node.inputs) id = Provide(half, stage, id, position).id;
    for (ValueId& id : node.outputs) id = Declare(part, id, position);
    part.Add(position, std::move(node));
  }

  // Brings a value into a stage by `position`, unless it is there.
  StageGraph::Local Provide(Half half, int stage, ValueId id, int position) {
    if (id == kNoValue) return {};
    StageGraph& part = stages_[half][stage];
    if (const auto local = part.locals.find(id); local != part.locals.end()) return local->second;
    const Facts& facts = facts_[id];
    if (facts.is_constant) {
      CopyConstant(half, stage, id, position);
    } else if (facts.variable != nullptr && std::ranges::count(facts.variable->stages, stage) > 0) {
      part.Add(position, StateNode(state_op::kRead, placed_.KeyOf(*facts.variable), kNoValue,
                                   Declare(part, id, position), stage));
    } else if (facts.variable == nullptr && facts.half != half) {
      SaveAndRestore(stage, id, position);
    } else if (facts.stage == kNone) {
      part.graph.inputs.push_back(Declare(part, id, position));
    } else {
      SendAndReceive(half, stage, id, position);
    }
    return part.locals.at(id);
  }

  // Without recursion, as a chain of constants may be of any length.
  void CopyConstant(Half half, int stage, ValueId constant, int position) {
    StageGraph& part = stages_[half][stage];
    std::set<int> nodes;
    for (std::vector pending = {constant}; !pending.empty();) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (id == kNoValue || part.locals.contains(id)) continue;
      if (const int producer = facts_[id].producer; producer == kNone) {
        Declare(part, id, position);
      } else if (nodes.insert(producer).second) {
        const std::vector<ValueId>& inputs = graph_.nodes[producer].inputs;
        pending.insert(pending.end(), inputs.begin(), inputs.end());
      }
    }
    for (const int index : nodes) CopyNode(half, stage, index, position);
  }

  void SaveAndRestore(int stage, ValueId id, int position) {
    const StateKey key{placed_.scope, absl::StrCat(id)};
    const auto named = [&](Node node) {
      node.name = absl::StrCat(node.op, " ", graph_.values[id].name);
      return node;
    };
    const StageGraph::Local saved = Provide(kForward, stage, id, end());
    stages_[kForward][stage].Add(saved.position,
                                 named(StateNode(state_op::kSave, key, saved.id, kNoValue, stage)));
    StageGraph& part = stages_[kBackward][stage];
    part.Add(position, named(StateNode(state_op::kRestore, key, kNoValue,
                                       Declare(part, id, position), stage)));
  }

  void SendAndReceive(Half half, int to, ValueId id, int position) {
    const int from = facts_[id].stage;
    const std::string& name = graph_.values[id].name;
    std::vector<Plan::Edge>& edges = edges_[half];
    const auto edge_end = [&](std::string_view op, int other) {
      return Node{.name = absl::StrCat(name, op == kSendOp ? " to stage " : " from stage ", other),
                  .op = std::string(op),
                  .domain = std::string(kInternalDomain),
                  .opset = 1,
                  .attributes = {{"edge", int64_t{std::ssize(edges)}}, {"stage", int64_t{other}}}};
    };
    const StageGraph::Local sent = Provide(half, from, id, position);
    Node send = edge_end(kSendOp, to);
    send.inputs = {sent.id};
    stages_[half][from].Add(sent.position, std::move(send));
    Node receive = edge_end(kRecvOp, from);
    receive.outputs = {Declare(stages_[half][to], id, position)};
    stages_[half][to].Add(position, std::move(receive));

    const auto planned = std::ranges::find(placed_.plan.edges, name, &Plan::Edge::value);
    edges.push_back({name, from, to, planned == placed_.plan.edges.end() ? 0 : planned->bytes});
  }

  void AddOutputs(Half half, const std::vector<ValueId>& outputs) {
    std::vector<StageGraph>& parts = stages_[half];
    std::set<ValueId> added;
    for (const ValueId id : outputs) {
      if (!added.insert(id).second) continue;
      int stage = facts_[id].stage;
      if (stage == kNone) {  // It comes from a stage that has it anyway, or else from the first.
        const auto holder =
            std::ranges::find_if(parts, [&](const auto& part) { return part.locals.contains(id); });
        stage = holder == parts.end() ? 0 : static_cast<int>(holder - parts.begin());
      }
      const ValueId local = Provide(half, stage, id, end()).id;
      parts[stage].graph.outputs.push_back(local);
    }
  }

  PartitionedGraph Finish(Half half) {
    PartitionedGraph parts{.plan = placed_.plan};
    parts.plan.edges = std::move(edges_[half]);
    for (StageGraph& part : stages_[half]) parts.stages.push_back(std::move(part).Finish());
    return parts;
  }

  const PlacedModel& placed_;
  const Graph& graph_;
  const PlacedModel::Pass& pass_;
  std::vector<Facts> facts_;  // By value.
  std::array<std::vector<StageGraph>, 2> stages_;
  std::array<std::vector<Plan::Edge>, 2> edges_;
};

}  // namespace

PartitionedGraph PlacedModel::Cut(const Graph& whole) const {
  return CutPass(whole, {.first_backward_node = whole.nodes.size()}).forward;
}

PlacedModel::Halves PlacedModel::CutPass(const Graph& whole, const Pass& pass) const {
  return Cutter(*this, whole, pass).Run();
}

}  // namespace weft::internal
