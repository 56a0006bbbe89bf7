#include "core/session/server/device_stage.h"

#include <map>
#include <optional>
#include <utility>

#include "core/base/future.h"
#include "core/base/status.h"
#include "core/graph/rewrite/optimize.h"
#include "core/tensor/device_copy.h"

namespace weft::internal {
namespace {

bool IsOnDevice(const Weight& weight) {
  return weight.tensor() != nullptr && weight.tensor()->device() != nullptr;
}

absl::Status Move(Weight& weight, Allocator& target) {
  // Held here, so that it is not the GPU's polling thread that frees it.
  WEFT_ASSIGN_OR_RETURN(const Tensor from, weight.Load());
  WEFT_ASSIGN_OR_RETURN(Tensor to, Tensor::Allocate(weight.dtype, weight.shape, target));
  Promise<Tensor> promise;
  const Future<Tensor> copied = promise.future();
  CopyAcross(from, std::move(to), std::move(promise));
  WEFT_ASSIGN_OR_RETURN(weight.data, copied.Await());
  return absl::OkStatus();
}

}  // namespace

Footprint ForecastFootprint(Graph graph, const DevicePlugin& plugin,
                            const PlacementOptions& options) {
  Footprint footprint{.device_only = std::vector<bool>(graph.values.size())};
  footprint.device_bytes = PlaceOnDevice(graph, plugin, options).device_weight_bytes;
  for (size_t id = 0; id < footprint.device_only.size(); ++id) {
    const Value& value = graph.values[id];
    if (!value.weight) continue;
    footprint.device_only[id] = value.on_device;
    if (!value.on_device) footprint.host_bytes += value.weight->byte_size();
  }
  return footprint;
}

absl::Status OptimizeForDevice(Graph& graph, const KernelCatalog& kernels,
                               const DevicePlugin& plugin) {
  // The passes read weights on the host, so these pose as inputs.
  const size_t inputs = graph.inputs.size();
  std::map<ValueId, std::optional<Weight>> hidden;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    std::optional<Weight>& weight = graph.values[id].weight;
    if (!weight || !IsOnDevice(*weight)) continue;
    hidden[id].swap(weight);
    graph.inputs.push_back(id);
  }
  WEFT_RETURN_IF_ERROR(Optimize(graph, RestrictFusion(kernels, graph, plugin), kernels));
  graph.inputs.resize(inputs);
  for (auto& [id, weight] : hidden) graph.values[id].weight.swap(weight);
  return absl::OkStatus();
}

absl::Status MoveWeights(Graph& graph, Device& device, const Cancellation& cancellation) {
  for (Value& value : graph.values) {
    if (!value.weight || IsOnDevice(*value.weight) == value.on_device) continue;
    WEFT_RETURN_IF_ERROR(cancellation.reason());
    WEFT_RETURN_IF_ERROR(Annotate(Move(*value.weight, value.on_device ? device : SystemAllocator()),
                                  absl::StrCat("weight \"", value.name, "\"")));
  }
  return absl::OkStatus();
}

protocol::Placement Describe(const Placement& placement, const Device& device) {
  protocol::Placement message;
  message.set_device(device.info().name);
  for (const Plan::HostNode& node : placement.host_nodes) {
    protocol::Placement::HostNode& entry = *message.add_host_nodes();
    entry.set_name(node.name);
    entry.set_op(node.op);
    entry.set_is_shape_arithmetic(node.is_shape_arithmetic);
  }
  for (const Plan::Copy& copy : placement.copies) {
    protocol::Placement::Copy& entry = *message.add_copies();
    entry.set_value(copy.value);
    entry.set_to_device(copy.to_device);
  }
  return message;
}

}  // namespace weft::internal
