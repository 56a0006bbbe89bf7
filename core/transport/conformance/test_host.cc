#include "core/transport/conformance/test_host.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "core/transport/conformance/test_devices.h"
#include "core/transport/conformance/work_thread.h"

namespace weft::conformance {

using plugin::PeerId;

TestHost::TestHost(std::string_view name, Settings settings, TestHostOptions options)
    : name_(name),
      settings_(std::move(settings)),
      referee_(std::move(options.referee)),
      devices_(options.device ? std::make_unique<TestDevices>(std::move(options.device)) : nullptr),
      deferred_(std::make_shared<WorkThread>()),
      mail_(std::make_shared<WorkThread>()),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

absl::StatusOr<std::unique_ptr<TestHost>> TestHost::Create(const TransportRegistry& registry,
                                                           std::string_view name, Settings settings,
                                                           TestHostOptions options) {
  std::unique_ptr<TestHost> host(new TestHost(name, std::move(settings), std::move(options)));
  WEFT_ASSIGN_OR_RETURN(host->transport_, registry.Create(name, *host));
  if (host->devices_) host->arena_watch_ = host->devices_->table().Inform(*host->transport_);
  if (host->transport_->polling() != nullptr) {
    host->poller_ = std::thread(&TestHost::Poll, host.get());
  }
  return host;
}

TestHost::~TestHost() {
  Freeze(false);
  if (devices_) devices_->LetAllGo();
  std::set<plugin::TeamId> teams;
  std::vector<PeerId> connected;
  std::vector<PeerId> channels = accepted();
  {
    const std::lock_guard lock(mutex_);
    teams = teams_;
    for (const auto& [id, peer] : peers_) {
      if (peer.twin && !peer.disconnected) connected.push_back(id);
    }
    channels.insert(channels.end(), dialled_.begin(), dialled_.end());
  }
  // A team that has broken may say so.
  for (const plugin::TeamId team : teams) Leave(team).Wait().IgnoreError();
  for (const PeerId peer : connected) {
    const absl::Status status = Disconnect(peer).Wait();
    if (!status.ok()) referee_->Fault("Disconnect failed: ", status.message());
  }
  for (const PeerId peer : channels) transport_->bootstrap()->HangUp(peer);
  stopping_ = true;
  eventfd_write(wake_, 1);
  if (poller_.joinable()) poller_.join();
  mail_->Stop();
  deferred_->Stop();
  arena_watch_.reset();
  transport_.reset();
  if (devices_ && devices_->blocks_in_use() != 0) {
    referee_->Fault("the transport never freed ", devices_->blocks_in_use(),
                    " of the blocks that it had from Devices::Allocate");
  }
  close(wake_);
}

void TestHost::Poll() {
  plugin::Polling& polling = *transport_->polling();
  while (!stopping_) {
    const bool frozen = frozen_;
    if (!frozen && (polling.Progress() || !polling.Arm())) continue;
    // No timeout, so that a lost wake-up fails the test.
    pollfd descriptors[] = {{wake_, POLLIN}, {polling.descriptor(), POLLIN}};
    poll(descriptors, frozen ? 1 : 2, -1);
    eventfd_t count = 0;
    eventfd_read(wake_, &count);
  }
}

void TestHost::Freeze(bool frozen) {
  deferred_->Freeze(frozen);
  mail_->Freeze(frozen);
  frozen_ = frozen;
  eventfd_write(wake_, 1);
}

absl::StatusOr<std::string> TestHost::Listen(std::string_view address) {
  std::string bound;
  WEFT_RETURN_IF_ERROR(ToAbslStatus(transport_->bootstrap()->Listen(address, &bound)));
  return bound;
}

Outcome TestHost::Dial(PeerId peer, std::string_view address, int64_t timeout_ms) {
  {
    const std::lock_guard lock(mutex_);
    dialled_.push_back(peer);
  }
  Outcome outcome(referee_, "Dial");
  transport_->bootstrap()->Dial(peer, address, timeout_ms, outcome.Done());
  return outcome;
}

Outcome TestHost::Connect(PeerId peer, TestHost& twin, PeerId us, std::string_view secret,
                          std::string_view dialled_address) {
  return Connect({peer, twin.transport().endpoint(), secret, dialled_address}, twin.MailboxFor(us));
}

TestHost::Mailbox TestHost::MailboxFor(PeerId peer) {
  // The thread accepts no work once the host has gone.
  return [this, peer, mail = mail_](std::string message) {
    mail->Add([this, peer, message = std::move(message)]() mutable {
      DeliverTwinMessage(peer, std::move(message));
    });
  };
}

Outcome TestHost::Connect(const plugin::PeerInfo& info, Mailbox twin) {
  {
    const std::lock_guard lock(mutex_);
    peers_[info.id].twin = std::move(twin);
  }
  Outcome outcome(referee_, "Connect");
  transport_->Connect(info, outcome.Done());
  mail_->Add([this, peer = info.id] {
    std::unique_lock lock(mutex_);
    peers_[peer].connect_called = true;
    const auto early = std::exchange(peers_[peer].early_twin_messages, {});
    lock.unlock();
    for (const std::string& message : early) transport_->OnTwinMessage(peer, message);
  });
  return outcome;
}

Outcome TestHost::Offer(PeerId peer, plugin::TransferId id, plugin::TensorView source) {
  Outcome outcome(referee_, "TransportOptionsFromTensor");
  transport_->TransportOptionsFromTensor(peer, id, source, outcome.DoneWithOptions());
  return outcome;
}

Outcome TestHost::Fetch(PeerId peer, plugin::TransferId id, plugin::TensorView destination,
                        std::string_view options) {
  Outcome outcome(referee_, "TensorFromTransportOptions");
  // A copy that dies at once, so that a sanitizer catches a transport that keeps the view.
  const std::vector<char> copy(options.begin(), options.end());
  transport_->TensorFromTransportOptions(peer, id, destination, {copy.data(), copy.size()},
                                         outcome.Done());
  return outcome;
}

Outcome TestHost::Release(PeerId peer, plugin::TransferId id) {
  Outcome outcome(referee_, "Release");
  transport_->Release(peer, id, outcome.Done());
  return outcome;
}

Outcome TestHost::Disconnect(PeerId peer) {
  Outcome outcome(referee_, "Disconnect");
  transport_->Disconnect(peer, [this, peer, done = outcome.Done()](plugin::Status status) mutable {
    {
      const std::lock_guard lock(mutex_);
      peers_[peer].disconnected = true;
    }
    done(std::move(status));
  });
  return outcome;
}

Outcome TestHost::Join(const plugin::TeamInfo& team) {
  {
    const std::lock_guard lock(mutex_);
    teams_.insert(team.id);
  }
  Outcome outcome(referee_, "Join");
  transport_->collectives()->Join(team, outcome.Done());
  return outcome;
}

Outcome TestHost::Run(plugin::TeamId team, const plugin::Collective& collective) {
  Outcome outcome(referee_, "Run");
  transport_->collectives()->Run(team, collective, outcome.Done());
  return outcome;
}

Outcome TestHost::Leave(plugin::TeamId team) {
  {
    const std::lock_guard lock(mutex_);
    teams_.erase(team);
  }
  Outcome outcome(referee_, "Leave");
  transport_->collectives()->Leave(team, outcome.Done());
  return outcome;
}

void TestHost::HandleLinkMessages(MessageHandler handler) {
  const std::lock_guard lock(mutex_);
  link_handler_ = std::move(handler);
}

void TestHost::HandleAccepts(std::function<PeerId()> handler) {
  const std::lock_guard lock(mutex_);
  accept_handler_ = std::move(handler);
}

std::vector<std::string> TestHost::link_messages(PeerId peer) const {
  const std::lock_guard lock(mutex_);
  return peers_[peer].link_messages;
}

std::vector<std::string> TestHost::control_messages(PeerId peer) const {
  const std::lock_guard lock(mutex_);
  return peers_[peer].control_messages;
}

std::vector<PeerId> TestHost::accepted() const {
  const std::lock_guard lock(mutex_);
  return accepted_;
}

absl::Status TestHost::failure(PeerId peer) const {
  const std::lock_guard lock(mutex_);
  return peers_[peer].failure;
}

std::set<std::string> TestHost::known_settings() const {
  const std::lock_guard lock(mutex_);
  return known_settings_;
}

std::optional<std::string> TestHost::Setting(std::string_view name) {
  {
    const std::lock_guard lock(mutex_);
    known_settings_.emplace(name);
  }
  if (const auto found = settings_.find(name); found != settings_.end()) return found->second;
  const std::string variable = absl::AsciiStrToUpper(
      absl::StrReplaceAll(absl::StrCat("WEFT_", name_, "_", name), {{".", "_"}, {"-", "_"}}));
  if (const char* value = std::getenv(variable.c_str())) return value;
  return std::nullopt;
}

std::string TestHost::warnings() const {
  const std::lock_guard lock(mutex_);
  return warnings_;
}

void TestHost::Log(Severity severity, std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (severity >= Severity::kWarning) absl::StrAppend(&warnings_, message, "\n");
}

plugin::Devices* TestHost::devices() { return devices_.get(); }

void TestHost::Defer(plugin::Callback<> work) { deferred_->Add(std::move(work)); }

void TestHost::SendToTwin(PeerId peer, std::string_view message) {
  if (message.size() > plugin::kMaxMessageSize) {
    return referee_->Fault("a twin message of ", message.size(), " bytes exceeds kMaxMessageSize");
  }
  std::unique_lock lock(mutex_);
  const Mailbox twin = peers_[peer].twin;
  lock.unlock();
  if (!twin) return referee_->Fault("a twin message was sent before Connect");
  twin(std::string(message));
}

void TestHost::DeliverTwinMessage(PeerId peer, std::string message) {
  std::unique_lock lock(mutex_);
  Peer& state = peers_[peer];
  if (!state.connect_called) return state.early_twin_messages.push_back(std::move(message));
  lock.unlock();
  transport_->OnTwinMessage(peer, message);
}

void TestHost::ReportFailure(PeerId peer, const plugin::Status& cause) {
  const std::lock_guard lock(mutex_);
  peers_[peer].failure.Update(ToAbslStatus(cause));
}

void TestHost::OnLinkMessage(PeerId peer, std::string_view message) {
  std::unique_lock lock(mutex_);
  if (peers_[peer].disconnected) {
    lock.unlock();
    return referee_->Fault("a link message arrived after Disconnect was done");
  }
  if (!link_handler_) return peers_[peer].link_messages.push_back(std::string(message));
  lock.unlock();
  link_handler_(peer, message);
}

PeerId TestHost::OnAccept(std::string_view /*remote_address*/) {
  std::unique_lock lock(mutex_);
  PeerId peer = 1000 + accepted_.size();
  if (accept_handler_) {
    lock.unlock();
    peer = accept_handler_();
    lock.lock();
  }
  if (peer != 0) accepted_.push_back(peer);
  return peer;
}

void TestHost::OnControlMessage(PeerId peer, std::string_view message) {
  const std::lock_guard lock(mutex_);
  peers_[peer].control_messages.emplace_back(message);
}

}  // namespace weft::conformance
