#include "core/graph/gradients/differentiate.h"

#include <algorithm>
#include <climits>
#include <map>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/graph/gradients/rules.h"
#include "core/graph/onnx/inference.h"
#include "core/graph/onnx/schema.h"

namespace weft {
namespace {

using gradients::Backward;
using gradients::Rule;

const std::map<std::string_view, Rule>& Rules() {
  static const absl::NoDestructor<std::map<std::string_view, Rule>> rules([] {
    std::map<std::string_view, Rule> all;
    for (const auto family :
         {gradients::ActivationRules, gradients::ArithmeticRules, gradients::MovementRules,
          gradients::NetworkRules, gradients::ProductRules, gradients::ReductionRules}) {
      for (const Rule& rule : family()) all.emplace(rule.op, rule);
    }
    return all;
  }());
  return *rules;
}

const Rule* FindRule(const Node& node) {
  const auto found = Rules().find(node.op);
  return node.domain.empty() && found != Rules().end() ? &found->second : nullptr;
}

// Operators whose outputs are constant almost everywhere, whatever their types are.
constexpr std::string_view kFlatOperators[] = {
    "ArgMax",  "ArgMin", "Bernoulli",        "Ceil",
    "EyeLike", "Floor",  "Hardmax",          "ConstantOfShape",
    "Round",   "Shape",  "RandomNormalLike", "RandomUniformLike",
    "Sign",    "Size"};

// Operators with no rule, whose inputs after the first are settings.
constexpr std::string_view kOperatorsWithSettings[] = {"Resize", "Upsample"};

DType TypeOf(const Value& value) { return value.weight ? value.weight->dtype : value.dtype; }

bool MayBeFloat(const Graph& graph, ValueId id) {
  if (id == kNoValue) return false;
  const DType dtype = TypeOf(graph.values[id]);
  return dtype == DType::kUnknown || dtype == DType::kFloat32 || dtype == DType::kFloat64 ||
         dtype == DType::kFloat16 || dtype == DType::kBfloat16;
}

bool MayVary(const Graph& graph, const Node& node, size_t output) {
  // Dropout's mask is a float in the oldest opsets.
  return MayBeFloat(graph, node.outputs[output]) && (output == 0 || !node.Is("Dropout"));
}

absl::Status CheckArguments(const Graph& graph, std::span<const ValueId> of,
                            std::span<const ValueId> with_respect_to) {
  WEFT_RETURN_IF_ERROR(graph.Validate());
  for (const std::span<const ValueId> ids : {of, with_respect_to}) {
    for (const ValueId id : ids) {
      if (id < 0 || id >= std::ssize(graph.values)) {
        return InvalidArgument("there is no value ", id);
      }
    }
  }
  for (const ValueId id : with_respect_to) {
    const Value& value = graph.values[id];
    if (TypeOf(value) != DType::kFloat32) {
      return InvalidArgument("\"", value.name, "\" is ", TypeOf(value),
                             ", but gradients are only for float32 values");
    }
  }
  return absl::OkStatus();
}

// How a value depends on those that gradients are wanted for.
struct Dependence {
  bool varies = false;
  bool from_weights_alone = true;
  // The earliest stage that waits for its gradient. INT_MIN stands for the graph's caller.
  int first_stage = INT_MAX;
};

std::vector<Dependence> TraceDependence(const Graph& graph, std::span<const ValueId> sources) {
  std::vector<Dependence> all(graph.values.size());
  for (const ValueId id : sources) {
    const bool is_weight = graph.values[id].weight || graph.values[id].is_initializer;
    all[id] = {true, is_weight, is_weight ? INT_MAX : INT_MIN};
  }
  for (const Node& node : graph.nodes) {
    Dependence merged = {.first_stage = node.pipeline_stage.value_or(INT_MAX)};
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const ValueId id = node.inputs[i];
      if (id == kNoValue) continue;
      merged.from_weights_alone &=
          all[id].varies ? all[id].from_weights_alone : graph.values[id].weight.has_value();
      if (!all[id].varies || !PassesGradient(graph, node, i)) continue;
      merged.varies = true;
      merged.first_stage = std::min(merged.first_stage, all[id].first_stage);
    }
    for (size_t i = 0; merged.varies && i < node.outputs.size(); ++i) {
      if (MayVary(graph, node, i) && !all[node.outputs[i]].varies) all[node.outputs[i]] = merged;
    }
  }
  return all;
}

std::vector<bool> Varying(const std::vector<Dependence>& dependence) {
  std::vector<bool> varies;
  varies.reserve(dependence.size());
  for (const Dependence& entry : dependence) varies.push_back(entry.varies);
  return varies;
}

class Differentiator {
 public:
  Differentiator(Graph graph, std::span<const ValueId> with_respect_to)
      : graph_(std::move(graph)),
        with_respect_to_(with_respect_to),
        forward_nodes_(graph_.nodes.size()),
        dependence_(TraceDependence(graph_, with_respect_to)),
        sums_(graph_.values.size(), kNoValue),
        reached_(graph_.values.size()),
        backward_(graph_, Varying(dependence_)) {}

  absl::StatusOr<Differentiated> Run(std::span<const ValueId> of) && {
    Differentiated result;
    for (const ValueId id : of) result.seeds.push_back(Seed(id));
    for (size_t i = forward_nodes_; i-- > 0;) WEFT_RETURN_IF_ERROR(Visit(graph_.nodes[i]));
    if (!missing_.empty()) return MissingGradients();
    for (const ValueId id : with_respect_to_) result.gradients.push_back(sums_[id]);
    DropUnused(result.gradients);
    const auto backward =
        std::stable_partition(FirstAdded(), graph_.nodes.end(),
                              [&](const Node& node) { return backward_.IsForwardShape(node); });
    result.first_backward_node = backward - graph_.nodes.begin();
    result.graph = std::move(graph_);
    return result;
  }

 private:
  struct Missing {
    std::string first_node;
    int count = 0;
  };

  std::vector<Node>::iterator FirstAdded() {
    return graph_.nodes.begin() + static_cast<ptrdiff_t>(forward_nodes_);
  }

  ValueId Seed(ValueId id) {
    if (!dependence_[id].varies) return kNoValue;
    const std::string name = absl::StrCat(graph_.values[id].name, "/gradient");
    const ValueId seed = backward_.Input({name, backward_.TypeOf(id), backward_.DimsOf(id)});
    if (reached_[id]) {
      const auto producer = std::ranges::find_if(
          graph_.nodes, [&](const Node& node) { return std::ranges::count(node.outputs, id) > 0; });
      backward_.SetScope(name,
                         producer == graph_.nodes.end() ? std::nullopt : producer->pipeline_stage);
    }
    reached_[id] = true;
    Accumulate(id, seed);
    return seed;
  }

  void Accumulate(ValueId id, ValueId term) {
    backward_.Declare(term, id);
    sums_[id] = sums_[id] == kNoValue ? term : backward_.Add(sums_[id], term);
    backward_.Declare(sums_[id], id);
  }

  // The inputs that need gradients. Parameters come first, so that their all-reduces start early,
  // unless an earlier stage is waiting for one of the others.
  std::vector<int> InputsInOrder(const Node& node) const {
    std::vector<int> inputs;
    bool is_awaited = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!PassesGradient(graph_, node, i) || !dependence_[node.inputs[i]].varies) continue;
      inputs.push_back(i);
      is_awaited |= dependence_[node.inputs[i]].first_stage < node.pipeline_stage.value_or(INT_MAX);
    }
    std::ranges::stable_partition(inputs, [&](int i) {
      return dependence_[node.inputs[i]].from_weights_alone != is_awaited;
    });
    return inputs;
  }

  // Rules trust a node to have the inputs and attributes that its schema demands.
  absl::Status CheckSchema(const Node& node) const {
    const onnx_import::Facts unknown;
    std::vector<const onnx_import::Facts*> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back(id == kNoValue ? nullptr : &unknown);
    return Annotate(onnx_import::InferOutputs(node, inputs).status(), node.Describe());
  }

  // `node` is a copy, as the graph's nodes move when it grows.
  absl::Status Visit(Node node) {
    const auto is_reached = [&](ValueId id) { return id != kNoValue && reached_[id]; };
    if (std::ranges::none_of(node.outputs, is_reached)) return absl::OkStatus();
    const std::vector<int> inputs = InputsInOrder(node);
    if (inputs.empty()) return absl::OkStatus();
    for (const int i : inputs) reached_[node.inputs[i]] = true;

    const Rule* rule = FindRule(node);
    if (rule == nullptr) {
      Report(node, "");
      return absl::OkStatus();
    }
    WEFT_RETURN_IF_ERROR(CheckSchema(node));
    if (!node.Is("Split") &&
        std::any_of(node.outputs.begin() + 1, node.outputs.end(), is_reached)) {
      Report(node, "through an output other than its first");
      return absl::OkStatus();
    }
    std::vector<ValueId> output_gradients;
    for (const ValueId id : node.outputs) {
      // Below a node with no gradient, rules run on stand-ins, so that they may refuse too.
      if (is_reached(id) && sums_[id] == kNoValue) sums_[id] = backward_.Input({});
      output_gradients.push_back(is_reached(id) ? sums_[id] : kNoValue);
    }
    backward_.TurnTo(node, std::move(output_gradients));
    for (const int i : inputs) {
      const ValueId term = rule->gradient(backward_, i);
      if (term == kNoValue) {
        Report(node, backward_.refusal());
        break;
      }
      Accumulate(node.inputs[i], term);
    }
    return absl::OkStatus();
  }

  void Report(const Node& node, std::string_view form) {
    Missing& entry = missing_[absl::StrCat(node.domain, node.domain.empty() ? "" : ".", node.op,
                                           form.empty() ? "" : " ", form)];
    entry = {node.name, entry.count + 1};
  }

  absl::Status MissingGradients() const {
    std::vector<std::string> entries;
    for (const auto& [op, entry] : missing_) {
      entries.push_back(absl::StrCat(
          op, " (node \"", entry.first_node, "\"",
          entry.count > 1 ? absl::StrCat(" and ", entry.count - 1, " more") : "", ")"));
    }
    return absl::UnimplementedError(
        absl::StrCat("operators with no gradient: ", absl::StrJoin(entries, ", "),
                     "; freeze the parameters that feed them, or export the model without them"));
  }

  // A rule may rewrite the gradient that it is given, and leave the original unread.
  void DropUnused(std::span<const ValueId> results) {
    std::vector<bool> used(graph_.values.size());
    const auto use = [&](std::span<const ValueId> ids) {
      for (const ValueId id : ids) {
        if (id != kNoValue) used[id] = true;
      }
    };
    const auto is_unused = [&](const Node& node) { return !used[node.outputs[0]]; };
    use(results);
    for (size_t i = graph_.nodes.size(); i-- > forward_nodes_;) {
      if (!is_unused(graph_.nodes[i])) use(graph_.nodes[i].inputs);
    }
    graph_.nodes.erase(std::remove_if(FirstAdded(), graph_.nodes.end(), is_unused),
                       graph_.nodes.end());
  }

  Graph graph_;
  const std::span<const ValueId> with_respect_to_;
  const size_t forward_nodes_;
  // These three are by forward value.
  const std::vector<Dependence> dependence_;
  std::vector<ValueId> sums_;  // Of the gradients from its readers so far.
  std::vector<bool> reached_;
  Backward backward_;
  std::map<std::string, Missing> missing_;
};

}  // namespace

absl::StatusOr<Differentiated> Differentiate(Graph graph, std::span<const ValueId> of,
                                             std::span<const ValueId> with_respect_to) {
  WEFT_RETURN_IF_ERROR(CheckArguments(graph, of, with_respect_to));
  // The spans may point into the graph, whose inputs grow.
  const std::vector<ValueId> roots(of.begin(), of.end());
  const std::vector<ValueId> sources(with_respect_to.begin(), with_respect_to.end());
  return Differentiator(std::move(graph), sources).Run(roots);
}

bool PassesGradient(const Graph& graph, const Node& node, int index) {
  if (index < 0 || index >= std::ssize(node.inputs) || !MayBeFloat(graph, node.inputs[index]) ||
      std::ranges::none_of(node.outputs, [&](ValueId id) { return MayBeFloat(graph, id); })) {
    return false;
  }
  if (const Rule* rule = FindRule(node)) return index < rule->inputs;
  const auto is = [&](std::string_view op) { return node.Is(op); };
  return std::ranges::none_of(kFlatOperators, is) &&
         (index == 0 || std::ranges::none_of(kOperatorsWithSettings, is));
}

bool HasGradient(std::string_view op) { return Rules().contains(op); }

std::vector<std::string_view> OperatorsWithGradients() {
  std::vector<std::string_view> ops;
  for (const auto& [op, rule] : Rules()) ops.push_back(op);
  return ops;
}

}  // namespace weft
