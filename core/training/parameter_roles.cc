#include "core/training/parameter_roles.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/graph/gradients/differentiate.h"

namespace weft::internal {
namespace {

// Masks hold minus infinity, the lowest float, -1e9 or, in older BERTs, this.
constexpr float kMasked = -1e4f;
// PyTorch's newer exporter merges equal initializers of up to this many elements.
constexpr int64_t kMostMergedElements = 1024;

bool IsAnyOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// "bias" of "layer1.conv.bias".
std::string_view LastWord(std::string_view name) {
  return name.substr(name.find_last_of("./") + 1);
}

bool OnlyRearranges(const Use& use) {
  return use.index == 0 &&
         IsAnyOf(use.node->op, {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape",
                                "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"});
}

bool IsRunningStatistic(const Use& use) {
  return use.node->op == "BatchNormalization" && use.index >= 3;
}

// An operand that is a layer's parameter, whatever its size and elements.
bool IsLayerWeight(const Use& use) {
  const std::string& op = use.node->op;
  return !IsRunningStatistic(use) &&
         (op.ends_with("Normalization") ||
          IsAnyOf(op, {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"}));
}

bool IsMeanOrDivisor(const Use& use) {
  return use.index == 1 && IsAnyOf(use.node->op, {"Sub", "Div"});
}

bool IsQuantizationScale(const Use& use) {
  return use.index == 1 && IsAnyOf(use.node->op, {"QuantizeLinear", "DequantizeLinear"});
}

bool IsUniform(std::span<const float> values) {
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

bool IsAdditiveMask(std::span<const float> values) {
  return std::ranges::all_of(values, [](float x) { return x == 0 || x <= kMasked; }) &&
         std::ranges::any_of(values, [](float x) { return x != 0; });
}

bool IsZerosAndOnes(std::span<const float> values) {
  return std::ranges::all_of(values, [](float x) { return x == 0 || x == 1; });
}

bool IsFallingToZero(std::span<const float> values) {
  return !IsUniform(values) && values.back() >= 0 && std::ranges::is_sorted(values, std::greater());
}

// With a row for each position, the first has the angle 0 and the second starts with the angle 1.
bool IsSineTable(const Tensor& tensor) {
  if (tensor.rank() < 2 || tensor.size() <= tensor.shape().back()) return false;
  const std::span<const float> values = tensor.values<float>();
  const int64_t width = tensor.shape().back();
  const float first = std::abs(values[width]);
  return IsZerosAndOnes(values.first(width)) &&
         std::min(std::abs(first - std::sin(1.0f)), std::abs(first - std::cos(1.0f))) < 1e-6f;
}

// Whether a gradient flows to each value from the outputs, through the nodes that are `open`.
std::vector<bool> Reached(const Graph& graph, bool (*open)(const Node&)) {
  std::vector<bool> reached(graph.values.size());
  for (const ValueId id : graph.outputs) reached[id] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto is_reached = [&](ValueId id) { return id != kNoValue && reached[id]; };
    if (!open(node) || std::ranges::none_of(node.outputs, is_reached)) continue;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (node.inputs[i] == kNoValue || IsRunningStatistic({&node, i})) continue;
      if (PassesGradient(graph, node, i)) reached[node.inputs[i]] = true;
    }
  }
  return reached;
}

class RoleFinder {
 public:
  explicit RoleFinder(const Graph& graph)
      : graph_(graph),
        readers_(graph.values.size()),
        producers_(graph.values.size()),
        reached_(Reached(graph, [](const Node&) { return true; })),
        reached_without_waves_(
            Reached(graph, [](const Node& node) { return !node.Is("Sin") && !node.Is("Cos"); })) {
    for (const Node& node : graph.nodes) {
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        if (node.inputs[i] != kNoValue) readers_[node.inputs[i]].push_back({&node, i});
      }
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) producers_[id] = &node;
      }
    }
  }

  absl::StatusOr<Role> RoleOf(ValueId id) const {
    const Value& value = graph_.values[id];
    Role role = {.initializer = &value, .uses = UsesOf(id)};
    for (const Use& use : readers_[id]) {
      if (role.readers.empty() || role.readers.back() != use.node) role.readers.push_back(use.node);
    }
    role.reason = WhyNoGradient(id, role.uses);
    if (!role.reason.empty()) return role;

    WEFT_ASSIGN_OR_RETURN(role.looks_merged, LooksMerged(role));
    role.hides_weight = std::ranges::any_of(role.uses, IsRunningStatistic);
    role.reason = WhyConstantByUse(role);
    if (role.reason.empty()) {
      WEFT_ASSIGN_OR_RETURN(role.reason, WhyConstantByElements(id, role.uses));
    }
    role.kind = role.reason.empty() ? Role::kWeight : Role::kConstant;
    if (role.reason.empty()) role.reason = absl::StrCat("a weight of ", role.uses[0].node->op);
    return role;
  }

 private:
  std::vector<Use> UsesOf(ValueId id) const {
    std::vector<Use> uses;
    std::vector<ValueId> copies = {id};
    for (size_t i = 0; i < copies.size(); ++i) {
      for (const Use& use : readers_[copies[i]]) {
        if (OnlyRearranges(use)) {
          std::ranges::remove_copy(use.node->outputs, std::back_inserter(copies), kNoValue);
        } else if (IsRunningStatistic(use) || PassesGradient(graph_, *use.node, use.index)) {
          uses.push_back(use);
        }
      }
    }
    std::ranges::stable_sort(uses, {}, &Use::node);  // Into the graph's order.
    return uses;
  }

  // Each of these returns a reason, or nothing if it finds none.
  std::string WhyNoGradient(ValueId id, std::span<const Use> uses) const {
    const Weight& weight = *graph_.values[id].weight;
    if (weight.dtype != DType::kFloat32) {
      return absl::StrCat(weight.dtype, ", and only float32 trains");
    }
    if (NumElements(weight.shape) == 0) return "empty";
    if (reached_[id]) return "";
    if (std::ranges::any_of(uses, IsRunningStatistic)) return "a running statistic";
    return "affects the outputs only through indices, shapes or conditions";
  }

  // A Linear layer with one output has such a bias.
  bool IsAddedToProduct(const Use& use) const {
    if (!use.node->Is("Add")) return false;
    const Node* producer = producers_[use.node->inputs[1 - use.index]];
    return producer != nullptr && producer->Is("MatMul");
  }

  std::string WhyConstantByUse(const Role& role) const {
    const std::vector<Use>& uses = role.uses;
    const Shape& shape = role.initializer->weight->shape;
    const std::string_view word = LastWord(role.initializer->name);
    if (uses.empty()) return "only passed on to an output";
    // Training it would change the statistic too, and could make a variance negative.
    if (role.hides_weight) return "merged with a running statistic";
    if (word.starts_with("running_") || word.starts_with("moving_")) return "a running statistic";
    if (std::ranges::any_of(uses, IsQuantizationScale)) return "a quantization scale";
    if (NumElements(shape) == 1 && !IsAnyOf(word, {"weight", "bias"}) &&
        !std::ranges::all_of(uses, [&](const Use& use) {
          return IsLayerWeight(use) || (!shape.empty() && IsAddedToProduct(use));
        })) {
      return "a single number, such as a scale or an epsilon";
    }
    if (std::ranges::all_of(uses, IsMeanOrDivisor)) {
      return "a mean or a scale: it is only subtracted or divided by";
    }
    return "";
  }

  absl::StatusOr<std::string> WhyConstantByElements(ValueId id, std::span<const Use> uses) const {
    // This spares reading nearly all of a large model.
    const bool feeds_only_waves = !reached_without_waves_[id];
    if (!feeds_only_waves && std::ranges::all_of(uses, IsLayerWeight)) return "";
    WEFT_ASSIGN_OR_RETURN(const Tensor tensor, graph_.values[id].weight->Load());
    const std::span<const float> values = tensor.values<float>();
    if (feeds_only_waves && IsFallingToZero(values)) return "rotary or sinusoidal frequencies";
    if (IsSineTable(tensor)) return "a table of sines and cosines";
    const auto selects = [](const Use& use) { return use.node->Is("Mul") || IsMeanOrDivisor(use); };
    if (IsAdditiveMask(values) ||
        (IsZerosAndOnes(values) && !IsUniform(values) && std::ranges::all_of(uses, selects))) {
      return "a mask";
    }
    return "";
  }

  // A weight that its author shared has none of these signs.
  static absl::StatusOr<bool> LooksMerged(const Role& role) {
    if (role.uses.size() < 2) return false;
    // The older exporter leaves an Identity under the name of each parameter that it drops.
    if (std::ranges::any_of(role.readers, [](const Node* node) { return node->Is("Identity"); })) {
      return true;
    }
    const Weight& weight = *role.initializer->weight;
    const Node& first = *role.uses[0].node;
    if (NumElements(weight.shape) <= kMostMergedElements &&
        std::ranges::any_of(role.uses, [&](const Use& use) {
          return use.node->op == first.op && use.node->scope != first.scope;
        })) {
      return true;
    }
    WEFT_ASSIGN_OR_RETURN(const Tensor tensor, weight.Load());
    return tensor.size() > 1 && IsUniform(tensor.values<float>());
  }

  const Graph& graph_;
  std::vector<std::vector<Use>> readers_;
  std::vector<const Node*> producers_;
  const std::vector<bool> reached_;
  const std::vector<bool> reached_without_waves_;  // Through no Sin and no Cos.
};

}  // namespace

absl::StatusOr<std::vector<Role>> FindRoles(const Graph& graph) {
  const RoleFinder finder(graph);
  std::vector<Role> roles;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (!graph.values[id].is_initializer || !graph.values[id].weight) continue;
    WEFT_ASSIGN_OR_RETURN(Role role, finder.RoleOf(id));
    roles.push_back(std::move(role));
  }
  return roles;
}

}  // namespace weft::internal
