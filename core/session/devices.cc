#include "core/session/devices.h"

#include "core/base/status.h"
#include "core/executor/device_registry.h"

namespace weft {
namespace {

absl::Status NameDevices(PluginInfo& info) {
  WEFT_ASSIGN_OR_RETURN(const DevicePlugin* plugin, LoadDevicePlugin(info.name));
  WEFT_ASSIGN_OR_RETURN(const int count, plugin->Count());
  if (count < 1) return absl::FailedPreconditionError("this machine has no such device");
  for (int i = 0; i < count; ++i) info.capabilities.push_back(absl::StrCat(info.name, ":", i));
  return absl::OkStatus();
}

}  // namespace

std::vector<PluginInfo> ListDevicePlugins() {
  PluginInfo cuda{.name = "cuda", .path = FindDevicePluginFile("cuda").value_or("")};
  cuda.availability = NameDevices(cuda);
  return {cuda};
}

}  // namespace weft
