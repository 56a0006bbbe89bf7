#ifndef CORE_COMM_LOADED_TRANSPORT_H_
#define CORE_COMM_LOADED_TRANSPORT_H_

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/comm/host.h"
#include "core/tensor/tensor.h"
#include "core/transport/device_table.h"
#include "core/transport/registry.h"
#include "core/transport/sdk/transport.h"

namespace weft::comm {

class Connection;
class Runtime;

// A Host's instance of one transport, and the Environment that it sees.
//
// The Host and the transport's memory share it, so tensors may outlive the Host. Nothing that the
// transport itself holds refers to it, so it never dies on one of its own threads. Thread-safe.
class LoadedTransport final : public std::enable_shared_from_this<LoadedTransport>,
                              private plugin::Environment {
 public:
  static absl::StatusOr<std::shared_ptr<LoadedTransport>> Create(std::string name,
                                                                 const HostOptions& options,
                                                                 std::weak_ptr<Runtime> runtime);

  const std::string& name() const { return name_; }
  plugin::Transport& api() const { return *transport_; }

  // An error, which lists the right keys, unless the transport has asked for `key`.
  absl::Status CheckSetting(const std::string& key) const;

  // See Group::ExportAllocator. Blocks of up to `small` bytes always come from `fallback`.
  std::shared_ptr<Allocator> MakeAllocator(size_t small, std::shared_ptr<Allocator> fallback);

  // Names the arena only if it is this instance's, since another's number may be the same.
  absl::StatusOr<LentView> ViewOf(const Tensor& tensor) const;

  // The sender's own bytes, or null. `on_release` runs once nothing here can read them.
  StorageRef Adopt(plugin::PeerId peer, plugin::TransferId id, uint64_t size,
                   plugin::TransportOptions options, absl::AnyInvocable<void()> on_release);

 private:
  LoadedTransport() = default;

  std::shared_ptr<Connection> Find(plugin::PeerId peer) const;

  std::optional<std::string> Setting(std::string_view name) override;
  void Log(Severity severity, std::string_view message) override;
  void Defer(plugin::Callback<> work) override;
  void SendToTwin(plugin::PeerId peer, std::string_view message) override;
  void ReportFailure(plugin::PeerId peer, const plugin::Status& cause) override;
  void OnLinkMessage(plugin::PeerId peer, std::string_view message) override;
  plugin::PeerId OnAccept(std::string_view remote_address) override;
  void OnControlMessage(plugin::PeerId peer, std::string_view message) override;
  plugin::Devices* devices() override { return devices_ ? &*devices_ : nullptr; }

  std::string name_;
  std::shared_ptr<TransportRegistry> registry_;
  std::map<std::string, std::string> settings_;
  std::string listen_;
  mutable std::mutex mutex_;
  std::set<std::string> known_settings_;
  std::weak_ptr<Runtime> runtime_;
  std::optional<DeviceTable> devices_;
  // Last, so that they are destroyed first.
  std::unique_ptr<plugin::Transport> transport_;
  std::shared_ptr<void> arena_watch_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_LOADED_TRANSPORT_H_
