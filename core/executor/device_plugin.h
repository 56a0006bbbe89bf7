// What libweft-device-NAME.so implements: a kind of GPU, and the kernels that run on it. Internal:
// a device plugin uses the core's C++ interfaces, so it must be built with the core that loads it.

#ifndef CORE_EXECUTOR_DEVICE_PLUGIN_H_
#define CORE_EXECUTOR_DEVICE_PLUGIN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"
#include "core/graph/graph.h"
#include "core/tensor/device.h"

namespace weft {

// Where a device's kernel wants a node's values. Those that are not named are on the device.
struct DeviceSignature {
  std::vector<int> host_inputs;   // Such as Reshape's shape.
  std::vector<int> host_outputs;  // Such as Shape's result.
};

// Thread-safe, and never destroyed.
class DevicePlugin {
 public:
  // The devices that can be opened, or why there are none here.
  virtual absl::StatusOr<int> Count() const = 0;

  // Each call gives a Device with its own streams and pool. A `memory_limit` of 0 is no limit.
  virtual absl::StatusOr<std::shared_ptr<Device>> Open(int index, uint64_t memory_limit) const = 0;

  // Empty if there is no kernel for the node, with its attributes and the types that `graph` gives
  // its values. It needs no device and no driver, so a model can be planned anywhere.
  virtual std::optional<DeviceSignature> Supports(const Graph& graph, const Node& node) const = 0;

  // Adds the kernels, under their operators' usual names, to a registry of their own. They allocate
  // their outputs from `device`, which Open made, and return once their work is queued. A constant
  // input is where the signature wants it, at set-up too.
  virtual void RegisterKernels(const std::shared_ptr<Device>& device,
                               KernelRegistry& registry) const = 0;

 protected:
  ~DevicePlugin() = default;
};

// Changes with any class that crosses between the core and a device plugin.
inline constexpr int kDevicePluginRevision = 1;

}  // namespace weft

// What the plugin exports. It returns null unless `revision` is the plugin's own.
extern "C" __attribute__((visibility("default"))) const weft::DevicePlugin* WeftGetDevicePlugin(
    int revision);

#endif  // CORE_EXECUTOR_DEVICE_PLUGIN_H_
