#ifndef CORE_TRANSPORT_REGISTRY_H_
#define CORE_TRANSPORT_REGISTRY_H_

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/transport/plugin_info.h"
#include "core/transport/sdk/abi.h"
#include "core/transport/sdk/transport.h"

namespace weft {

absl::Status ToAbslStatus(const plugin::Status& status);
plugin::Status ToPluginStatus(const absl::Status& status);

// The kinds of transport that a Host may use, by name. Each is reached through the C ABI.
//
// A plugin that was found on disk is loaded only when it is first needed, and never unloaded. One
// that cannot be loaded keeps its reason, and leaves the others as they were.
//
// Thread-safe. Transports may outlive the registry that made them.
class TransportRegistry {
 public:
  using Factory =
      std::function<plugin::Status(plugin::Environment&, std::unique_ptr<plugin::Transport>*)>;

  // The process's shared registry: "inproc", and the plugins that were installed at the first call.
  static std::shared_ptr<TransportRegistry> Default();

  // Holds only "inproc", whose instances meet those of this registry and no others.
  TransportRegistry();
  ~TransportRegistry();

  // Adds each libweft_NAME.so on the search path (see install_paths.h) whose name is free, without
  // loading it.
  void AddInstalledPlugins();

  // Each of these fails if the plugin is unusable or its name is taken.
  //
  // Loads a plugin now.
  absl::Status AddFile(const std::string& path);
  // `table` must outlive the registry and its transports.
  absl::Status AddTable(const WeftPlugin* table);
  // For a transport that is linked into the program.
  absl::Status Add(std::string name, int priority, Factory factory);

  // Loads nothing.
  bool Contains(std::string_view name) const;

  // Loads that plugin, and makes no instance.
  bool IsGpuOnly(std::string_view name) const;

  // Loads every plugin, and returns the names of those that loaded, best first.
  std::vector<std::string> Names() const;

  // Loads and tries every plugin. Best first, and those that did not load last.
  std::vector<PluginInfo> List() const;

  // Makes an instance, and loads no other plugin. `environment` must outlive it. The error is
  // NotFound for an unknown name, and otherwise says why the transport is unavailable here.
  absl::StatusOr<std::unique_ptr<plugin::Transport>> Create(std::string_view name,
                                                            plugin::Environment& environment) const;

 private:
  class Entry;

  absl::Status Insert(std::shared_ptr<Entry> entry);
  std::shared_ptr<Entry> Find(std::string_view name) const;
  std::vector<std::shared_ptr<Entry>> Snapshot() const;
  std::vector<std::shared_ptr<Entry>> LoadBestFirst() const;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_;
};

}  // namespace weft

#endif  // CORE_TRANSPORT_REGISTRY_H_
