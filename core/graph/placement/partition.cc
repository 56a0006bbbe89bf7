#include "core/graph/placement/partition.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace weft::placement {
namespace {

// For each value that crosses: the index of its edge to each stage that it goes to.
using Routes = absl::flat_hash_map<ValueId, std::map<int, int64_t>>;

Routes FindRoutes(const Problem& problem, std::span<const int> stages,
                  std::vector<Plan::Edge>& edges) {
  Routes routes;
  for (const int index : problem.schedule.order) {
    for (const ValueId id : problem.graph.nodes[index].inputs) {
      const int source = problem.schedule.SourceOf(id);
      if (source == kNone || stages[source] == stages[index]) continue;
      if (!routes[id].emplace(stages[index], std::ssize(edges)).second) continue;
      edges.push_back({.value = problem.graph.values[id].name,
                       .from = stages[source],
                       .to = stages[index],
                       .bytes = problem.sizes.bytes(id)});
    }
  }
  return routes;
}

// Builds one stage. Its arguments are ids of the whole graph.
class StageBuilder {
 public:
  StageBuilder(const Problem& problem, std::span<const int> stages, const Routes& routes, int stage)
      : problem_(problem),
        stages_(stages),
        routes_(routes),
        stage_(stage),
        constants_(problem.graph, problem.schedule, problem.sizes) {}

  bool Has(ValueId id) const { return local_ids_.contains(id); }
  uint64_t constant_bytes() const { return constants_.bytes(); }

  // Requires the nodes in the order of the schedule.
  void AddScheduled(int index) {
    const Node& node = problem_.graph.nodes[index];
    for (const ValueId id : node.inputs) Provide(id);
    Copy(node);
    summary_.cost += problem_.costs.NodeCost(node, problem_.sizes);
    for (const ValueId id : node.outputs) {
      const auto route = routes_.find(id);
      if (route == routes_.end()) continue;
      for (const auto& [to, edge] : route->second) {
        AddEdgeEnd(kSendOp, id, edge, to).inputs = {Local(id)};
      }
    }
  }

  void AddOutput(ValueId id) {
    Provide(id);
    graph_.outputs.push_back(Local(id));
  }

  void Finish(Partition& partition) && {
    for (const ValueId id : problem_.graph.inputs) {
      if (Has(id)) graph_.inputs.push_back(Local(id));
    }
    summary_.weight_bytes = graph_.weight_bytes();
    summary_.activation_bytes = cache_bytes_ + PeakActivationBytes();
    partition.plan.stages.push_back(std::move(summary_));
    partition.graphs.push_back(std::move(graph_));
    partition.constant_bytes.push_back(constants_.bytes());
  }

 private:
  ValueId Local(ValueId id) {
    if (id == kNoValue) return kNoValue;
    const auto [entry, is_new] = local_ids_.try_emplace(id);
    if (is_new) {
      entry->second = graph_.AddValue(problem_.graph.values[id]);
      const bool is_constant = problem_.schedule.is_constant[id];
      activation_bytes_.push_back(is_constant ? 0 : problem_.sizes.bytes(id));
      if (problem_.knots.is_cache[id]) cache_bytes_ += std::exchange(activation_bytes_.back(), 0);
    }
    return entry->second;
  }

  // Adds the nodes, if any, that bring a value into the stage.
  void Provide(ValueId id) {
    if (id == kNoValue || Has(id)) return;
    if (const int source = problem_.schedule.SourceOf(id); source != kNone) {
      AddEdgeEnd(kRecvOp, id, routes_.at(id).at(stage_), stages_[source]).outputs = {Local(id)};
      return;
    }
    std::vector<int> nodes;
    constants_.Add(id, &nodes);
    std::ranges::sort(nodes);
    for (const int index : nodes) Copy(problem_.graph.nodes[index]);
  }

  void Copy(Node node) {
    for (ValueId& id : node.inputs) id = Local(id);
    for (ValueId& id : node.outputs) id = Local(id);
    summary_.nodes.push_back(node.name);
    graph_.nodes.push_back(std::move(node));
  }

  Node& AddEdgeEnd(std::string_view op, ValueId id, int64_t edge, int other_stage) {
    return graph_.nodes.emplace_back(
        Node{.name = absl::StrCat(problem_.graph.values[id].name,
                                  op == kSendOp ? " to stage " : " from stage ", other_stage),
             .op = std::string(op),
             .domain = std::string(kInternalDomain),
             .opset = 1,
             .attributes = {{"edge", edge}, {"stage", int64_t{other_stage}}}});
  }

  uint64_t PeakActivationBytes() const {
    // How often nodes and outputs still name each value. It is held from the first time to the
    // last.
    std::vector<int> mentions(graph_.values.size());
    const auto for_each_value = [](const Node& node, auto visit) {
      for (const auto* ids : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *ids) {
          if (id != kNoValue) visit(id);
        }
      }
    };
    for (const Node& node : graph_.nodes) for_each_value(node, [&](ValueId id) { ++mentions[id]; });
    for (const ValueId id : graph_.outputs) ++mentions[id];

    std::vector<bool> seen(graph_.values.size());
    uint64_t held = 0;
    uint64_t peak = 0;
    for (const Node& node : graph_.nodes) {
      for_each_value(node, [&](ValueId id) {
        if (!seen[id]) held += activation_bytes_[id];
        seen[id] = true;
      });
      peak = std::max(peak, held);
      for_each_value(node, [&](ValueId id) {
        if (--mentions[id] == 0) held -= activation_bytes_[id];
      });
    }
    return peak;
  }

  const Problem& problem_;
  const std::span<const int> stages_;
  const Routes& routes_;
  const int stage_;
  ConstantSet constants_;
  absl::flat_hash_map<ValueId, ValueId> local_ids_;
  std::vector<uint64_t> activation_bytes_;  // By local id.
  uint64_t cache_bytes_ = 0;  // The caller's Buffers hold these before and after the step.
  Graph graph_;
  Plan::Stage summary_;
};

}  // namespace

Partition SplitGraph(const Problem& problem, std::span<const int> stages) {
  Partition partition;
  partition.plan.assumptions = problem.sizes.assumptions;
  const Routes routes = FindRoutes(problem, stages, partition.plan.edges);
  std::vector<StageBuilder> builders;
  builders.reserve(problem.stages());
  for (int stage = 0; stage < problem.stages(); ++stage) {
    builders.emplace_back(problem, stages, routes, stage);
  }
  for (const int index : problem.schedule.order) builders[stages[index]].AddScheduled(index);

  std::vector<bool> done(problem.graph.values.size());
  for (const ValueId id : problem.graph.outputs) {
    if (done[id]) continue;
    done[id] = true;
    if (const int source = problem.schedule.SourceOf(id); source != kNone) {
      builders[stages[source]].AddOutput(id);
      continue;
    }
    // An input or a constant comes from a stage that has it anyway, or else from the lightest.
    std::ranges::min_element(builders, {}, [id](const StageBuilder& builder) {
      return std::pair(!builder.Has(id), builder.constant_bytes());
    })->AddOutput(id);
  }
  for (StageBuilder& builder : builders) std::move(builder).Finish(partition);
  return partition;
}

}  // namespace weft::placement
