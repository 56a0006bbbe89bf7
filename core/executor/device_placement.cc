#include "core/executor/device_placement.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/executor/state_ops.h"
#include "core/graph/collective_ops.h"

namespace weft {
namespace {

enum class Side : uint8_t { kHost, kDevice, kEither };

bool IsIntegral(DType dtype) {
  using enum DType;
  return dtype == kInt64 || dtype == kInt32 || dtype == kBool;
}

bool IsEdge(const Node& node) {
  return node.Is(kSendOp, kInternalDomain) || node.Is(kRecvOp, kInternalDomain);
}

class Placer {
 public:
  Placer(Graph& graph, const DevicePlugin& plugin, const PlacementOptions& options)
      : graph_(graph), plugin_(plugin), options_(options), facts_(graph.values.size()) {
    for (size_t id = 0; id < facts_.size(); ++id) {
      facts_[id].is_constant = graph.values[id].weight.has_value();
    }
  }

  Placement Run() && {
    FindHostArguments();
    std::vector<std::vector<Side>> wants;
    wants.reserve(graph_.nodes.size());
    for (Node& node : graph_.nodes) {
      wants.push_back(Assign(node));
      for (size_t i = 0; i < node.inputs.size(); ++i) Want(node.inputs[i], wants.back()[i]);
    }
    CountDeviceWeights();
    SettleSources();
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (size_t index = 0; index < nodes.size(); ++index) {
      Node& node = nodes[index];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        node.inputs[i] = Provide(node.inputs[i], wants[index][i]);
      }
      graph_.nodes.push_back(std::move(node));
    }
    return std::move(placement_);
  }

 private:
  struct Facts {
    bool is_constant = false;
    bool is_host_argument =
        false;  // A kernel on the GPU wants it, or what it becomes, on the host.
    bool host_reads = false;
    bool device_reads = false;
    ValueId twin = kNoValue;  // The same value on the other side.
  };

  bool HasUsersKernel(const Node& node) const {
    return options_.kernels != nullptr && !options_.kernels->is_pure(node);
  }

  bool ReadsOnlyShape(const Node& node) const {
    return (node.Is("Shape") || node.Is("Size")) && !HasUsersKernel(node);
  }

  // Follows such inputs as a Gather's indices back through the nodes on integers that make them.
  void FindHostArguments() {
    const auto mark = [&](ValueId id) {
      if (id != kNoValue) facts_[id].is_host_argument = true;
    };
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (IsOnIntegers(node) && MakesHostArgument(node)) {
        if (!ReadsOnlyShape(node)) std::ranges::for_each(node.inputs, mark);
      } else if (const std::optional<DeviceSignature> signature = SignatureOf(node)) {
        for (const int i : signature->host_inputs) {
          if (i < std::ssize(node.inputs)) mark(node.inputs[i]);
        }
      }
    }
  }

  bool IsOnIntegers(const Node& node) const {
    const auto is_integral = [&](ValueId id) {
      return id == kNoValue || IsIntegral(graph_.values[id].dtype);
    };
    return node.domain.empty() && std::ranges::all_of(node.inputs, is_integral) &&
           std::ranges::all_of(node.outputs, is_integral);
  }

  bool MakesHostArgument(const Node& node) const {
    return std::ranges::any_of(
        node.outputs, [&](ValueId id) { return id != kNoValue && facts_[id].is_host_argument; });
  }

  // Decides where a node and its outputs are, and returns where it wants its inputs.
  std::vector<Side> Assign(Node& node) {
    const auto all = [&](Side side) { return std::vector(node.inputs.size(), side); };
    if (IsEdge(node)) return all(Side::kEither);
    if (node.domain == kStateDomain) {
      return all(node.attributes.Has(kWantsDevice) ? Side::kDevice : Side::kEither);
    }
    if (WillFold(node)) {
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) facts_[id].is_constant = true;
      }
      folded_.push_back(&node);
      return all(Side::kHost);
    }
    const bool on_shapes = ReadsOnlyShape(node) || IsShapeArithmetic(node);
    const std::optional<DeviceSignature> signature = on_shapes ? std::nullopt : SignatureOf(node);
    if (!signature) {
      placement_.host_nodes.push_back({node.name, node.op, on_shapes});
      return all(ReadsOnlyShape(node) ? Side::kEither : Side::kHost);
    }
    node.on_device = !IsCollective(node);  // Its kernel is the session's, wherever the data is.
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      graph_.values[node.outputs[i]].on_device = !std::ranges::count(signature->host_outputs, i);
    }
    std::vector<Side> sides = all(Side::kDevice);
    for (int i = 0; i < std::ssize(sides); ++i) {
      if (std::ranges::count(signature->host_inputs, i)) sides[i] = Side::kHost;
    }
    return sides;
  }

  bool WillFold(const Node& node) const {
    const auto is_constant = [&](ValueId id) { return id == kNoValue || facts_[id].is_constant; };
    return options_.folding != nullptr && std::ranges::all_of(node.inputs, is_constant) &&
           options_.folding->is_pure(node);
  }

  // Whether it makes scalars, lists or indices from integers that the host has.
  bool IsShapeArithmetic(const Node& node) const {
    const auto is_on_device = [&](ValueId id) {
      return id != kNoValue && graph_.values[id].on_device;
    };
    const auto is_flat = [&](ValueId id) {
      return id == kNoValue || !graph_.values[id].shape || graph_.values[id].shape->size() <= 1;
    };
    return IsOnIntegers(node) && std::ranges::none_of(node.inputs, is_on_device) &&
           (std::ranges::all_of(node.outputs, is_flat) || MakesHostArgument(node));
  }

  std::optional<DeviceSignature> SignatureOf(const Node& node) const {
    if (IsEdge(node) || node.domain == kStateDomain) return std::nullopt;
    if (IsCollective(node)) {
      return options_.collectives_on_device ? std::optional(DeviceSignature()) : std::nullopt;
    }
    return HasUsersKernel(node) ? std::nullopt : plugin_.Supports(graph_, node);
  }

  void Want(ValueId id, Side side) {
    if (id == kNoValue) return;
    facts_[id].host_reads |= side == Side::kHost;
    facts_[id].device_reads |= side == Side::kDevice;
  }

  void CountDeviceWeights() {
    std::vector<bool> reaches(facts_.size());
    for (size_t id = 0; id < facts_.size(); ++id) reaches[id] = facts_[id].device_reads;
    for (const Node* node : std::views::reverse(folded_)) {
      const auto is_reached = [&](ValueId id) { return id != kNoValue && reaches[id]; };
      if (std::ranges::none_of(node->outputs, is_reached)) continue;
      for (const ValueId id : node->inputs) {
        if (id != kNoValue) reaches[id] = true;
      }
    }
    for (size_t id = 0; id < facts_.size(); ++id) {
      const std::optional<Weight>& weight = graph_.values[id].weight;
      if (weight && reaches[id]) placement_.device_weight_bytes += weight->byte_size();
    }
  }

  // Weights, inputs, and values that are received or kept, go straight to where they are read.
  void SettleSources() {
    const auto only_device_reads = [&](ValueId id) {
      return facts_[id].device_reads && !facts_[id].host_reads;
    };
    for (ValueId id = 0; id < std::ssize(facts_); ++id) {
      if (graph_.values[id].weight) graph_.values[id].on_device = only_device_reads(id);
    }
    for (const ValueId id : graph_.inputs) {
      graph_.values[id].on_device = only_device_reads(id);
      if (only_device_reads(id)) placement_.copies.push_back({graph_.values[id].name, true});
    }
    for (Node& node : graph_.nodes) {
      const bool is_state = node.domain == kStateDomain;
      if ((!is_state && !node.Is(kRecvOp, kInternalDomain)) || node.outputs.size() != 1) continue;
      const ValueId id = node.outputs[0];
      if (id == kNoValue) continue;
      if (is_state && !facts_[id].device_reads && !facts_[id].host_reads) continue;
      // If both sides read it, it goes where it most likely comes from.
      Value& value = graph_.values[id];
      value.on_device = IsIntegral(value.dtype) ? only_device_reads(id) : facts_[id].device_reads;
      node.attributes.Set(kToDevice, int64_t{value.on_device});
    }
  }

  // The value, or its twin on `side`.
  ValueId Provide(ValueId id, Side side) {
    const bool to_device = side == Side::kDevice;
    if (id == kNoValue || side == Side::kEither || graph_.values[id].on_device == to_device) {
      return id;
    }
    Facts& facts = facts_[id];
    if (facts.twin != kNoValue) return facts.twin;
    Value twin = graph_.values[id];
    twin.on_device = to_device;
    const std::string name = twin.name;
    facts.twin = graph_.AddValue(std::move(twin));
    if (facts.is_constant) return facts.twin;
    placement_.copies.push_back({name, to_device});
    graph_.nodes.push_back({
        .name = absl::StrCat(name, to_device ? " to the GPU" : " to the host"),
        .op = std::string(to_device ? kToDeviceOp : kToHostOp),
        .domain = std::string(kInternalDomain),
        .opset = 1,
        .inputs = {id},
        .outputs = {facts.twin},
    });
    return facts.twin;
  }

  Graph& graph_;
  const DevicePlugin& plugin_;
  const PlacementOptions& options_;
  std::vector<Facts> facts_;  // By value, without the twins.
  std::vector<const Node*> folded_;
  Placement placement_;
};

}  // namespace

Placement PlaceOnDevice(Graph& graph, const DevicePlugin& plugin, const PlacementOptions& options) {
  return Placer(graph, plugin, options).Run();
}

KernelCatalog RestrictFusion(KernelCatalog kernels, const Graph& graph,
                             const DevicePlugin& plugin) {
  kernels.has_kernel = [on_cpu = kernels.has_kernel, &graph, &plugin](const Node& node) {
    // Only the pass that changes layouts, which suit the CPU, asks before its node has outputs.
    return on_cpu(node) && !node.outputs.empty() && plugin.Supports(graph, node).has_value();
  };
  return kernels;
}

}  // namespace weft
