#include "core/graph/placement/place.h"

#include <algorithm>
#include <ranges>
#include <string_view>

#include "core/base/glob.h"
#include "core/base/status.h"
#include "core/graph/placement/listing.h"

namespace weft::placement {
namespace {

absl::StatusOr<std::vector<int>> ResolvePins(const Problem& problem,
                                             const std::map<std::string, int>& pins) {
  const std::vector<Node>& nodes = problem.graph.nodes;
  std::vector<int> stages(nodes.size(), kNone);
  if (pins.empty()) return stages;
  std::vector<std::string_view> names;
  names.reserve(nodes.size());
  for (const Node& node : nodes) names.push_back(node.name);
  std::vector<std::string_view> sorted_names = names;
  std::ranges::sort(sorted_names);

  std::vector<size_t> longest_match(nodes.size());
  for (const auto& [pin, stage] : pins) {
    if (stage < 0 || stage >= problem.stages()) {
      return InvalidArgument("\"", pin, "\" is pinned to stage ", stage,
                             ", but the stages are 0 to ", problem.stages() - 1);
    }
    bool matched = std::ranges::binary_search(sorted_names, std::string_view(pin));
    const bool is_pattern = pin.find('*') != std::string::npos;
    for (size_t i = 0; is_pattern && i < nodes.size(); ++i) {
      if (!MatchesGlob(pin, names[i])) continue;
      matched = true;
      // A layer's pattern should not pull in the last layer's output just to read its shape.
      if (problem.schedule.leaders[i] != kNone || problem.knots.is_loose[i]) continue;
      if (pin.size() <= longest_match[i]) continue;
      longest_match[i] = pin.size();
      stages[i] = stage;
    }
    if (!matched) {
      return InvalidArgument("the pin \"", pin,
                             "\" matches no node; the nodes are: ", ListNames(names, pin));
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (const auto exact = pins.find(nodes[i].name); exact != pins.end()) stages[i] = exact->second;
  }
  return stages;
}

// Gives unpinned nodes their annotated stages. Returns whether any scheduled node has one.
bool ApplyAnnotations(const Problem& problem, std::vector<int>& stages) {
  std::map<int, int> workers;
  for (const Node& node : problem.graph.nodes) {
    if (node.pipeline_stage) workers[*node.pipeline_stage];
  }
  const int64_t count = std::ssize(workers);
  int64_t rank = 0;
  for (auto& [annotation, worker] : workers) {
    worker = static_cast<int>(rank++ * std::min<int64_t>(problem.stages(), count) / count);
  }
  bool any = false;
  for (const int index : problem.schedule.order) {
    const std::optional<int>& annotation = problem.graph.nodes[index].pipeline_stage;
    any = any || annotation.has_value();
    if (annotation && stages[index] == kNone) stages[index] = workers[*annotation];
  }
  return any;
}

// A layer may read the length of a later layer's cache, and should not be drawn to its stage.
bool IsTiedLoosely(const Problem& problem, int node) {
  return problem.knots.is_loose[node] && problem.knots.anchors[node] != kNone;
}

// Gives each node with no stage the latest one among its sources.
std::vector<int> SpreadForward(const Problem& problem, std::vector<int> stages) {
  for (const int index : problem.schedule.order) {
    if (stages[index] != kNone) continue;
    for (const ValueId id : problem.graph.nodes[index].inputs) {
      const int source = problem.schedule.SourceOf(id);
      if (source != kNone && !IsTiedLoosely(problem, source))
        stages[index] = std::max(stages[index], stages[source]);
    }
  }
  return stages;
}

// Gives each node with no stage the earliest one among its consumers.
std::vector<int> SpreadBackward(const Problem& problem, const std::vector<int>& given) {
  std::vector<int> stages = given;
  for (const int index : std::views::reverse(problem.schedule.order)) {
    if (stages[index] == kNone) continue;
    for (const ValueId id : problem.graph.nodes[index].inputs) {
      const int source = problem.schedule.SourceOf(id);
      if (source == kNone || given[source] != kNone) continue;
      if (stages[source] == kNone || stages[index] < stages[source]) stages[source] = stages[index];
    }
  }
  return stages;
}

// Once pins have given every stage its work, a node between two that share a stage joins them.
void FillBetweenPins(const Problem& problem, std::vector<int>& stages) {
  std::vector<bool> has_pin(problem.stages());
  for (const int index : problem.schedule.order) {
    if (stages[index] != kNone) has_pin[stages[index]] = true;
  }
  if (std::ranges::count(has_pin, false) > 0) return;
  const std::vector<int> above = SpreadForward(problem, stages);
  const std::vector<int> below = SpreadBackward(problem, stages);
  for (const int index : problem.schedule.order) {
    if (above[index] == below[index]) stages[index] = above[index];
  }
}

// Moves each Shape and Size node to its operand, unless it has a stage in `chosen`.
void FollowLeaders(const Schedule& schedule, const std::vector<int>& chosen,
                   std::vector<int>& stages) {
  for (const int index : schedule.order) {
    const int leader = schedule.leaders[index];
    if (leader != kNone && chosen[index] == kNone) stages[index] = stages[leader];
  }
}

// Gives each knot the first stage among its nodes, but for the nodes that have one in `chosen`. A
// stage that was chosen counts before any other, and a loose node's after the rest.
void TightenKnots(const Problem& problem, const std::vector<int>& chosen,
                  std::vector<int>& stages) {
  const Knots& knots = problem.knots;
  std::vector<int> by_anchor(stages.size(), kNone);
  const auto adopt = [&](const std::vector<int>& offered, bool loose) {
    for (const int index : problem.schedule.order) {
      const int anchor = knots.anchors[index];
      if (anchor == kNone || knots.is_loose[index] != loose) continue;
      if (by_anchor[anchor] == kNone) by_anchor[anchor] = offered[index];
    }
  };
  adopt(chosen, /*loose=*/false);
  adopt(chosen, /*loose=*/true);
  adopt(stages, /*loose=*/false);
  for (const int index : problem.schedule.order) {
    const int anchor = knots.anchors[index];
    if (anchor != kNone && chosen[index] == kNone) stages[index] = by_anchor[anchor];
  }
}

// Moves each Shape and Size of a graph input to the first stage that is fed the input anyway.
void FollowInputs(const Problem& problem, const std::vector<int>& chosen,
                  std::vector<int>& stages) {
  const auto may_move = [&](int index) {
    return problem.knots.is_loose[index] && problem.knots.anchors[index] == kNone &&
           chosen[index] == kNone;
  };
  std::vector<int> first_fed(problem.graph.values.size(), kNone);
  for (const int index : problem.schedule.order) {
    if (may_move(index)) continue;
    for (const ValueId id : problem.graph.nodes[index].inputs) {
      if (id == kNoValue) continue;
      if (first_fed[id] == kNone || stages[index] < first_fed[id]) first_fed[id] = stages[index];
    }
  }
  for (const int index : problem.schedule.order) {
    if (!may_move(index)) continue;
    int& fed = first_fed[problem.graph.nodes[index].inputs[0]];
    // An edge backwards would stall a pipeline, which costs more than a second feed. A decoder has
    // no pipeline to stall, as each step needs the one before.
    if (fed == kNone || (fed > stages[index] && !problem.knots.has_caches)) fed = stages[index];
    stages[index] = fed;
  }
}

}  // namespace

absl::StatusOr<std::vector<int>> Place(const Problem& problem,
                                       const std::map<std::string, int>& pins) {
  WEFT_ASSIGN_OR_RETURN(std::vector<int> chosen, ResolvePins(problem, pins));
  if (problem.stages() == 1) return std::vector<int>(chosen.size(), 0);
  const bool is_annotated = ApplyAnnotations(problem, chosen);
  std::vector<int> stages = chosen;
  if (is_annotated) {
    stages = SpreadForward(problem, SpreadBackward(problem, SpreadForward(problem, stages)));
    // What is left has no annotated node upstream of it or of its consumers.
    std::ranges::replace(stages, kNone, 0);
  } else {
    TightenKnots(problem, chosen, stages);
    FillBetweenPins(problem, stages);
    TightenKnots(problem, chosen, stages);
    FollowLeaders(problem.schedule, chosen, stages);
    stages = SearchCuts(problem, stages);
  }
  TightenKnots(problem, chosen, stages);
  FollowLeaders(problem.schedule, chosen, stages);
  FollowInputs(problem, chosen, stages);
  return stages;
}

}  // namespace weft::placement
