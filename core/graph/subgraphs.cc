#include "core/graph/subgraphs.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"

namespace weft {
namespace {

using Traversal = ControlFlow::Traversal;

// `stem` starts the names of a pair of Scan's attributes.
absl::StatusOr<std::vector<Traversal>> ReadTraversals(const Node& node, std::string_view stem,
                                                      int64_t count) {
  const std::vector<int64_t> zeros(count);
  WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> axes,
                        node.attributes.Get(absl::StrCat(stem, "_axes"), zeros));
  WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> directions,
                        node.attributes.Get(absl::StrCat(stem, "_directions"), zeros));
  if (std::ssize(axes) != count || std::ssize(directions) != count) {
    return InvalidArgument(stem, "_axes and ", stem, "_directions must each have ", count,
                           " entries");
  }
  std::vector<Traversal> traversals;
  for (int64_t i = 0; i < count; ++i) {
    if (directions[i] != 0 && directions[i] != 1) {
      return InvalidArgument(stem, "_directions holds ", directions[i], ", which is not 0 or 1");
    }
    traversals.push_back({axes[i], directions[i] == 1});
  }
  return traversals;
}

// Calls `visit` on each value that a node or the caller of `body` reads.
void ForEachRead(const auto& body, auto visit) {
  for (const Node& node : body.nodes) {
    for (const ValueId id : node.inputs) {
      if (id != kNoValue) visit(id);
    }
  }
  for (const ValueId id : body.outputs) visit(id);
}

Graph Renumber(DraftBody draft, const std::set<ValueId>& captures, const Graph& outer) {
  Graph body{.nodes = std::move(draft.nodes),
             .inputs = std::move(draft.inputs),
             .outputs = std::move(draft.outputs)};
  body.inputs.insert(body.inputs.end(), captures.begin(), captures.end());
  absl::flat_hash_map<ValueId, ValueId> local_ids = {{kNoValue, kNoValue}};
  const auto renumber = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) {
      const auto [entry, is_new] = local_ids.try_emplace(id);
      if (is_new) entry->second = body.AddValue(outer.values[id]);
      id = entry->second;
    }
  };
  renumber(body.inputs);
  for (const ValueId id : body.inputs) body.values[id].weight.reset();
  for (Node& node : body.nodes) {
    renumber(node.inputs);
    renumber(node.outputs);
  }
  renumber(body.outputs);
  return body;
}

// `captured` holds the node's captures, as values of `outer`.
Graph WithWeightsBound(Graph body, std::span<const ValueId> captured, const Graph& outer) {
  std::vector<bool> is_read(body.values.size());
  ForEachRead(body, [&](ValueId id) { is_read[id] = true; });
  const std::vector<ValueId> receivers(body.inputs.end() - std::ssize(captured), body.inputs.end());
  body.inputs.resize(body.inputs.size() - captured.size());
  for (size_t i = 0; i < captured.size(); ++i) {
    const std::optional<Weight>& weight = outer.values[captured[i]].weight;
    if (!weight) {
      body.inputs.push_back(receivers[i]);
    } else if (is_read[receivers[i]]) {
      Value& value = body.values[receivers[i]];
      value.dtype = weight->dtype;
      value.shape.emplace(weight->shape.begin(), weight->shape.end());
      value.weight = weight;
    }
  }
  return body;
}

}  // namespace

std::string EmptyStackAttribute(int index) { return absl::StrCat("weft.empty_stack.", index); }

std::vector<std::string> BodyNamesOf(const Node& node) {
  if (node.Is("If")) return {"then_branch", "else_branch"};
  return {"body"};
}

absl::StatusOr<int> ControlFlow::Traversal::AxisIn(int64_t rank) const {
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  return InvalidArgument("it cannot scan axis ", axis, " of a tensor with ", rank, " dimensions");
}

absl::StatusOr<ControlFlow> ControlFlow::Read(const Node& node) {
  WEFT_ASSIGN_OR_RETURN(const int64_t captures,
                        node.attributes.Get<int64_t>(kCapturesAttribute, 0));
  if (captures < 0 || captures > std::ssize(node.inputs)) {
    return InvalidArgument("it cannot have ", captures, " captured inputs");
  }
  ControlFlow flow{.leading = node.Is("Loop") ? 2 : 0, .captures = static_cast<int>(captures)};
  for (int i = flow.leading; i < std::ssize(node.inputs); ++i) {
    if (node.inputs[i] == kNoValue) return InvalidArgument("its input ", i, " is left out");
  }
  const int64_t operands = std::ssize(node.inputs) - captures;
  if (node.Is("If")) {
    if (operands == 1) return flow;
    return InvalidArgument("it has ", operands, " inputs, but the operator takes 1");
  }

  if (node.Is("Scan")) {
    WEFT_ASSIGN_OR_RETURN(const int64_t scanned, node.attributes.Get<int64_t>("num_scan_inputs"));
    if (scanned < 1 || scanned > operands) {
      return InvalidArgument("num_scan_inputs is ", scanned, ", but it has ", operands, " inputs");
    }
    WEFT_ASSIGN_OR_RETURN(flow.scanned, ReadTraversals(node, "scan_input", scanned));
  }
  flow.carried = static_cast<int>(operands - flow.leading - std::ssize(flow.scanned));
  if (flow.carried < 0) return InvalidArgument("it lacks the trip count and the condition");
  const int64_t stacked = std::ssize(node.outputs) - flow.carried;
  if (stacked < 0) {
    return InvalidArgument("it carries ", flow.carried, " values, but has only ",
                           node.outputs.size(), " outputs");
  }
  flow.stacked.resize(stacked);
  if (node.Is("Scan")) {
    WEFT_ASSIGN_OR_RETURN(flow.stacked, ReadTraversals(node, "scan_output", stacked));
  }
  return flow;
}

absl::Status ControlFlow::CheckBodies(const Node& node) const {
  const int64_t results = std::ssize(node.outputs) + (node.Is("Loop") ? 1 : 0);
  for (const std::string& name : BodyNamesOf(node)) {
    const auto entry = node.subgraphs.find(name);
    if (entry == node.subgraphs.end()) {
      return InvalidArgument("the required attribute \"", name, "\" is missing");
    }
    const Graph& body = *entry->second;
    if (std::ssize(body.inputs) != parameters() + captures || std::ssize(body.outputs) != results) {
      return InvalidArgument("its ", name, " has ", std::ssize(body.inputs) - captures,
                             " inputs and ", body.outputs.size(), " outputs, but must have ",
                             parameters(), " and ", results);
    }
  }
  if (node.subgraphs.size() == BodyNamesOf(node).size()) return absl::OkStatus();
  return InvalidArgument("it has more bodies than the operator takes");
}

void AttachBodies(std::map<std::string, DraftBody> drafts, ValueId first_own, Graph& graph,
                  Node& node) {
  const auto moves_in = [&](ValueId id) {
    const std::optional<Weight>& weight = graph.values[id].weight;
    return id >= first_own && weight && weight->byte_size() <= Weight::kSmallBytes;
  };
  std::set<ValueId> captures;
  for (const auto& [name, draft] : drafts) {
    absl::flat_hash_set<ValueId> defined(draft.inputs.begin(), draft.inputs.end());
    for (const Node& inner : draft.nodes)
      defined.insert(inner.outputs.begin(), inner.outputs.end());
    ForEachRead(draft, [&](ValueId id) {
      if (!defined.contains(id) && !moves_in(id)) captures.insert(id);
    });
  }
  for (auto& [name, draft] : drafts) {
    node.subgraphs[name] = std::make_shared<Graph>(Renumber(std::move(draft), captures, graph));
  }
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
  node.attributes.Set(std::string(kCapturesAttribute), int64_t{std::ssize(captures)});
  for (ValueId id = first_own; id < std::ssize(graph.values); ++id) {
    if (moves_in(id)) graph.values[id].weight.reset();
  }
}

void BindCapturedWeights(Graph& graph) {
  const auto is_weight = [&](ValueId id) { return graph.values[id].weight.has_value(); };
  for (Node& node : graph.nodes) {
    if (!IsControlFlow(node)) continue;
    // A malformed node is left for its kernel to refuse.
    const absl::StatusOr<ControlFlow> flow = ControlFlow::Read(node);
    if (!flow.ok() || !flow->CheckBodies(node).ok()) continue;
    std::vector<ValueId> captured(node.inputs.end() - flow->captures, node.inputs.end());
    if (std::ranges::none_of(captured, is_weight)) continue;
    for (auto& [name, body] : node.subgraphs) {
      body = std::make_shared<Graph>(WithWeightsBound(*body, captured, graph));
    }
    node.inputs.resize(node.inputs.size() - captured.size());
    std::erase_if(captured, is_weight);
    node.inputs.insert(node.inputs.end(), captured.begin(), captured.end());
    node.attributes.Set(std::string(kCapturesAttribute), int64_t{std::ssize(captured)});
  }
}

}  // namespace weft
