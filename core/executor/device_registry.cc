#include "core/executor/device_registry.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/transport/install_paths.h"
#include "core/transport/shared_object.h"

namespace weft {
namespace {

struct Plugins {
  std::mutex mutex;
  std::map<std::string, const DevicePlugin*, std::less<>> by_kind;
};

Plugins& KnownPlugins() {
  static auto* const plugins = new Plugins();
  return *plugins;
}

std::string FileNameOf(std::string_view kind) {
  return absl::StrCat("libweft-device-", kind, ".so");
}

absl::StatusOr<const DevicePlugin*> LoadFile(const std::string& path) {
  WEFT_RETURN_IF_ERROR(CheckSharedObject(path));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return absl::FailedPreconditionError(dlerror());
  void* entry = dlsym(library, "WeftGetDevicePlugin");
  if (entry == nullptr) {
    return absl::FailedPreconditionError(
        "it does not export WeftGetDevicePlugin, so it is not a device plugin");
  }
  const DevicePlugin* plugin =
      reinterpret_cast<decltype(&WeftGetDevicePlugin)>(entry)(kDevicePluginRevision);
  if (plugin != nullptr) return plugin;
  return absl::FailedPreconditionError(
      "it was built with another release of Tensorweft; install the one from this release");
}

absl::StatusOr<OpenedDevice> Open(const DeviceName& name, uint64_t memory_limit, int turn) {
  WEFT_ASSIGN_OR_RETURN(const DevicePlugin* plugin, LoadDevicePlugin(name.kind));
  WEFT_ASSIGN_OR_RETURN(const int count, plugin->Count());
  if (count < 1) return absl::FailedPreconditionError("this machine has no such device");
  const int index = name.index.value_or(turn % count);
  if (index >= count) {
    return InvalidArgument("the last one on this machine is ", name.kind, ":", count - 1);
  }
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Device> device, plugin->Open(index, memory_limit));
  return OpenedDevice{plugin, std::move(device)};
}

}  // namespace

absl::StatusOr<DeviceName> DeviceName::Parse(std::string_view name) {
  if (name.empty()) return DeviceName{"cpu"};
  const size_t colon = name.find(':');
  DeviceName parsed{std::string(name.substr(0, colon))};
  // The kind becomes part of a file's name.
  bool valid = !parsed.kind.empty() && std::ranges::all_of(parsed.kind, [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
  });
  if (colon != std::string_view::npos) {
    const std::string_view digits = name.substr(colon + 1);
    valid = valid && !parsed.is_cpu() && std::ranges::all_of(digits, absl::ascii_isdigit) &&
            absl::SimpleAtoi(digits, &parsed.index.emplace());
  }
  if (valid) return parsed;
  return InvalidArgument("\"", absl::CHexEscape(name),
                         "\" is not a device; write it like cpu, cuda or cuda:1");
}

void RegisterDevicePlugin(std::string kind, const DevicePlugin& plugin) {
  Plugins& plugins = KnownPlugins();
  const std::lock_guard lock(plugins.mutex);
  plugins.by_kind[std::move(kind)] = &plugin;
}

std::optional<std::string> FindDevicePluginFile(std::string_view kind) {
  const std::string file = FileNameOf(kind);
  return FindInstalledFile(file, absl::StrCat("plugins/", kind, "/", file));
}

absl::StatusOr<const DevicePlugin*> LoadDevicePlugin(std::string_view kind) {
  Plugins& plugins = KnownPlugins();
  std::unique_lock lock(plugins.mutex);
  if (const auto known = plugins.by_kind.find(kind); known != plugins.by_kind.end()) {
    return known->second;
  }
  lock.unlock();
  const std::optional<std::string> path = FindDevicePluginFile(kind);
  if (!path) {
    return absl::NotFoundError(
        absl::StrCat("its plugin, ", FileNameOf(kind),
                     ", is not installed; put it beside the library or on WEFT_PLUGIN_PATH"));
  }
  const absl::StatusOr<const DevicePlugin*> plugin = LoadFile(*path);
  if (!plugin.ok()) return Annotate(plugin.status(), absl::StrCat("cannot load ", *path));
  lock.lock();
  return plugins.by_kind.emplace(kind, *plugin).first->second;
}

absl::StatusOr<OpenedDevice> OpenDevice(std::string_view name, uint64_t memory_limit, int turn) {
  WEFT_ASSIGN_OR_RETURN(const DeviceName parsed, DeviceName::Parse(name));
  if (parsed.is_cpu()) return OpenedDevice();
  absl::StatusOr<OpenedDevice> opened = Open(parsed, memory_limit, turn);
  if (!opened.ok()) return Annotate(opened.status(), absl::StrCat("cannot use device ", name));
  return opened;
}

}  // namespace weft
