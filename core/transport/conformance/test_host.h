// A stand-in for a host, for tests that drive transports directly.

#ifndef CORE_TRANSPORT_CONFORMANCE_TEST_HOST_H_
#define CORE_TRANSPORT_CONFORMANCE_TEST_HOST_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/device.h"
#include "core/transport/conformance/block.h"
#include "core/transport/conformance/outcome.h"
#include "core/transport/conformance/referee.h"
#include "core/transport/registry.h"
#include "core/transport/sdk/transport.h"

namespace weft::conformance {

class TestDevices;
class WorkThread;

struct TestHostOptions {
  std::shared_ptr<Device> device;  // Null: the host has no GPU.
  std::shared_ptr<Referee> referee = Referee::Default();
};

// Owns one transport. It runs deferred work, carries twin messages, drives Polling as a host's
// background thread does, and records what the transport delivers. Thread-safe.
class TestHost final : public plugin::Environment {
 public:
  using Settings = std::map<std::string, std::string, std::less<>>;
  using MessageHandler = std::function<void(plugin::PeerId, std::string_view)>;
  // Takes twin messages, and does not block.
  using Mailbox = std::function<void(std::string)>;

  static absl::StatusOr<std::unique_ptr<TestHost>> Create(const TransportRegistry& registry,
                                                          std::string_view name,
                                                          Settings settings = {},
                                                          TestHostOptions options = {});
  // Leaves its teams, disconnects the peers that Connect added, and destroys the transport.
  ~TestHost() override;

  plugin::Transport& transport() { return *transport_; }
  // Null if the host has no GPU.
  TestDevices* test_devices() { return devices_.get(); }
  // The names that the transport has asked Setting for.
  std::set<std::string> known_settings() const;

  // Returns the bound address.
  absl::StatusOr<std::string> Listen(std::string_view address);
  Outcome Dial(plugin::PeerId peer, std::string_view address, int64_t timeout_ms = 60'000);

  // Connects to `twin`, which is our peer `peer` and knows us as `us`.
  Outcome Connect(plugin::PeerId peer, TestHost& twin, plugin::PeerId us, std::string_view secret,
                  std::string_view dialled_address = {});
  // Connects to a host that may be in another process. `twin` must lead to its MailboxFor us.
  Outcome Connect(const plugin::PeerInfo& peer, Mailbox twin);
  // Where the twin messages of `peer` come in. It may outlive the host.
  Mailbox MailboxFor(plugin::PeerId peer);

  Outcome Offer(plugin::PeerId peer, plugin::TransferId id, plugin::TensorView source);
  Outcome Fetch(plugin::PeerId peer, plugin::TransferId id, plugin::TensorView destination,
                std::string_view options);
  Outcome Release(plugin::PeerId peer, plugin::TransferId id);
  Outcome Disconnect(plugin::PeerId peer);

  // For a transport with Collectives.
  Outcome Join(const plugin::TeamInfo& team);
  Outcome Run(plugin::TeamId team, const plugin::Collective& collective);
  Outcome Leave(plugin::TeamId team);

  // While frozen, the host neither polls nor runs deferred work or twin messages.
  void Freeze(bool frozen);
  // Takes the place of recording link messages. Set it before any arrives.
  void HandleLinkMessages(MessageHandler handler);
  // Takes the place of numbering those who dial from 1000 up.
  void HandleAccepts(std::function<plugin::PeerId()> handler);

  std::vector<std::string> link_messages(plugin::PeerId peer) const;
  std::vector<std::string> control_messages(plugin::PeerId peer) const;
  std::vector<plugin::PeerId> accepted() const;
  // The first failure that was reported for `peer`, or OK.
  absl::Status failure(plugin::PeerId peer) const;
  // What was logged at kWarning and above, one a line.
  std::string warnings() const;

  std::optional<std::string> Setting(std::string_view name) override;
  void Log(Severity severity, std::string_view message) override;
  void Defer(plugin::Callback<> work) override;
  void SendToTwin(plugin::PeerId peer, std::string_view message) override;
  void ReportFailure(plugin::PeerId peer, const plugin::Status& cause) override;
  void OnLinkMessage(plugin::PeerId peer, std::string_view message) override;
  plugin::PeerId OnAccept(std::string_view remote_address) override;
  void OnControlMessage(plugin::PeerId peer, std::string_view message) override;
  plugin::Devices* devices() override;

 private:
  struct Peer {
    Mailbox twin;  // Set by Connect.
    bool connect_called = false;
    std::vector<std::string> early_twin_messages;
    bool disconnected = false;
    std::vector<std::string> link_messages;
    std::vector<std::string> control_messages;
    absl::Status failure;
  };

  TestHost(std::string_view name, Settings settings, TestHostOptions options);
  void Poll();
  void DeliverTwinMessage(plugin::PeerId peer, std::string message);

  const std::string name_;
  const Settings settings_;
  const std::shared_ptr<Referee> referee_;
  const std::unique_ptr<TestDevices> devices_;
  const std::shared_ptr<WorkThread> deferred_;
  const std::shared_ptr<WorkThread> mail_;
  const int wake_;  // An eventfd that interrupts the polling thread.
  std::atomic<bool> frozen_ = false;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<plugin::Transport> transport_;
  std::shared_ptr<void> arena_watch_;
  std::thread poller_;

  mutable std::mutex mutex_;
  mutable std::map<plugin::PeerId, Peer> peers_;
  std::vector<plugin::PeerId> accepted_;
  std::vector<plugin::PeerId> dialled_;
  std::set<plugin::TeamId> teams_;
  std::set<std::string> known_settings_;
  std::string warnings_;
  MessageHandler link_handler_;
  std::function<plugin::PeerId()> accept_handler_;
};

// One end of a connection: a host, and its number for the other end.
struct End {
  plugin::Link* link() const { return host->transport().link(); }
  Outcome Offer(plugin::TransferId id, plugin::TensorView source) const {
    return host->Offer(peer, id, source);
  }
  Outcome Fetch(plugin::TransferId id, plugin::TensorView to, std::string_view options) const {
    return host->Fetch(peer, id, to, options);
  }
  Outcome Release(plugin::TransferId id) const { return host->Release(peer, id); }
  Outcome Disconnect() const { return host->Disconnect(peer); }

  TestHost* host = nullptr;
  plugin::PeerId peer = 0;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_TEST_HOST_H_
