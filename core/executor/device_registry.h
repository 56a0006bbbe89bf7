// Finds device plugins, and opens their devices by name. Thread-safe.

#ifndef CORE_EXECUTOR_DEVICE_REGISTRY_H_
#define CORE_EXECUTOR_DEVICE_REGISTRY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/executor/device_plugin.h"

namespace weft {

// "cpu", "cuda" or "cuda:1". An empty name is "cpu".
struct DeviceName {
  static absl::StatusOr<DeviceName> Parse(std::string_view name);

  bool is_cpu() const { return kind == "cpu"; }

  std::string kind;
  std::optional<int> index;
};

// Makes `plugin`, which must never be destroyed, serve `kind` in this process in place of any file.
void RegisterDevicePlugin(std::string kind, const DevicePlugin& plugin);

// Where libweft-device-KIND.so is. It is looked for as transports are; see install_paths.h.
std::optional<std::string> FindDevicePluginFile(std::string_view kind);

// The plugin that was registered for `kind`, or else that file, which is never unloaded. This needs
// no driver.
absl::StatusOr<const DevicePlugin*> LoadDevicePlugin(std::string_view kind);

// Both are null for the CPU.
struct OpenedDevice {
  const DevicePlugin* plugin = nullptr;
  std::shared_ptr<Device> device;
};

// A name with no index takes the devices in turn: number `turn`, modulo how many there are. A
// `memory_limit` of 0 is no limit.
absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, uint64_t memory_limit = 0,
                                        int turn = 0);

}  // namespace weft

#endif  // CORE_EXECUTOR_DEVICE_REGISTRY_H_
