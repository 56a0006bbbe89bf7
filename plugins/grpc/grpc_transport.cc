// The transport that works between any two hosts: bootstrap, link and bulk data over gRPC.
//
// A pair has three streams, each on its own TCP connection, so that heartbeats never queue behind
// offers, nor offers behind tensors. The host that dialled opens all three. It opens
// the last two once its twin has sent it a nonce, with a proof of the pair's secret for each.

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/transport/sdk/drain.h"
#include "core/transport/sdk/export.h"
#include "plugins/grpc/connection.h"
#include "plugins/grpc/control_channel.h"
#include "plugins/grpc/network.h"
#include "plugins/support/proof.h"
#include "plugins/support/system.h"

namespace weft::plugin::rpc {
namespace {

std::string ProofFor(StreamKind kind, std::string_view secret, std::string_view nonce) {
  return Prove(secret, {"grpc", kind == StreamKind::kLink ? "link" : "bulk", nonce});
}

class GrpcTransport final : public Transport, Bootstrap, Link {
 public:
  GrpcTransport(Environment& environment, std::unique_ptr<Network> network)
      : environment_(environment), network_(std::move(network)) {}

  ~GrpcTransport() override {
    std::unique_lock lock(mutex_);
    closing_ = true;
    const auto channels = std::exchange(channels_, {});
    lock.unlock();
    for (const auto& [peer, channel] : channels) channel->HangUp();
    peers_.reset();
    network_->Shutdown();
  }

  // Only says whether we listen. The peer uses the address that it dialled, which behind a port
  // forwarder or a wildcard is not the one that we bound.
  Endpoint endpoint() const override {
    const std::lock_guard lock(mutex_);
    return listening_ ? "listens" : "dials";
  }

  void Connect(const PeerInfo& peer, StatusCallback done) override {
    const bool dialled = !peer.dialled_address.empty();
    if ((dialled ? Endpoint(peer.endpoint) : endpoint()) != "listens") {
      return done({Code::kUnavailable, "it works only between hosts that met over grpc"});
    }
    HostPort address;
    if (Status status = dialled ? ParseAddress(peer.dialled_address, &address) : Status();
        !status.ok()) {
      return done(std::move(status));
    }
    const auto drain = std::make_shared<Drain>();
    const auto connection = std::make_shared<Connection>(environment_, peer.id, drain);
    if (!peers_->Add(peer.id, connection, drain)) {
      return done({Code::kFailedPrecondition, "the peer is already connected"});
    }
    connection->WhenConnected(std::move(done));
    if (!dialled) return Invite(peer, connection);
    const std::lock_guard lock(mutex_);
    uninvited_[peer.id] = {std::move(address), std::string(peer.secret)};
  }

  void OnTwinMessage(PeerId peer, std::string_view nonce) override {
    std::unique_lock lock(mutex_);
    const auto call = uninvited_.extract(peer);
    lock.unlock();
    const auto connection = peers_->Find(peer);
    if (!call || connection == nullptr) return;
    for (const StreamKind kind : {StreamKind::kLink, StreamKind::kBulk}) {
      connection->Dial(*network_, call.mapped().address, kind,
                       ProofFor(kind, call.mapped().secret, nonce));
    }
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  OptionsCallback done) override {
    const auto connection = peers_->Find(peer);
    done(connection == nullptr ? NotConnected(peer) : connection->transfers().Offer(id, source),
         Transfers::OptionsFor(id, source.size));
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    const auto connection = peers_->Find(peer);
    if (connection == nullptr) return done(NotConnected(peer));
    connection->Fetch(id, destination, options, std::move(done));
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    if (const auto connection = peers_->Find(peer)) {
      if (connection->transfers().Release(id, done)) return;
      if (!connection->closed()) {
        return done(
            {Code::kInvalidArgument, "transfer " + std::to_string(id) + " is not on offer"});
      }
    }
    peers_->FailWhenDrained(peer, std::move(done));
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    {
      const std::lock_guard lock(mutex_);
      uninvited_.erase(peer);
    }
    peers_->Disconnect(peer, std::move(done));
  }

  Bootstrap* bootstrap() override { return this; }
  Link* link() override { return this; }

 private:
  struct Call {
    HostPort address;
    std::string secret;
  };
  struct ExpectedStream {
    StreamKind kind;
    std::string proof;
    std::weak_ptr<Connection> connection;
  };

  void SendMessage(PeerId peer, std::string_view message) override {
    if (const auto connection = peers_->Find(peer)) connection->Send(message);
  }

  Status Listen(std::string_view text, std::string* bound) override {
    HostPort address;
    if (Status status = ParseAddress(text, &address); !status.ok()) return status;
    if (endpoint() == "listens") return {Code::kFailedPrecondition, "it is already listening"};
    const Status status = network_->Listen(&address, [this](const Network::Arrival& arrival) {
      if (arrival.kind == StreamKind::kControl) return AcceptControl(arrival);
      AcceptData(arrival);
    });
    if (!status.ok()) {
      return {status.code(), "cannot listen on " + std::string(text) + ": " + status.message()};
    }
    *bound = address.ToString();
    const std::lock_guard lock(mutex_);
    listening_ = true;
    return {};
  }

  void Dial(PeerId peer, std::string_view text, int64_t timeout_ms, StatusCallback done) override {
    HostPort address;
    if (Status status = ParseAddress(text, &address); !status.ok()) return done(std::move(status));
    const auto channel = std::make_shared<ControlChannel>(environment_, *network_, peer);
    std::unique_lock lock(mutex_);
    const bool added = channels_.emplace(peer, channel).second;
    lock.unlock();
    if (!added) return done({Code::kFailedPrecondition, "the peer is already dialled"});
    channel->Dial(std::move(address), std::chrono::milliseconds(timeout_ms), std::move(done));
  }

  void SendControl(PeerId peer, std::string_view message) override {
    std::unique_lock lock(mutex_);
    const auto found = channels_.find(peer);
    if (found == channels_.end()) {
      if (accepting_ > 0) early_calls_.emplace_back(peer, message);
      return;
    }
    const std::shared_ptr<ControlChannel> channel = found->second;
    lock.unlock();
    channel->Send(message);
  }

  void HangUp(PeerId peer) override {
    std::unique_lock lock(mutex_);
    const auto node = channels_.extract(peer);
    if (!node && accepting_ > 0) early_calls_.emplace_back(peer, std::nullopt);
    lock.unlock();
    if (node) node.mapped()->HangUp();
  }

  void AcceptControl(const Network::Arrival& arrival) {
    std::unique_lock lock(mutex_);
    const bool closing = closing_;
    ++accepting_;
    lock.unlock();
    const PeerId peer = closing ? 0 : environment_.OnAccept(arrival.remote_address);
    const auto channel =
        std::make_shared<ControlChannel>(environment_, *network_, peer, arrival.remote_address);
    lock.lock();
    bool open = peer != 0 && !closing_;
    for (const auto& [named, message] : early_calls_) {
      if (named != peer || !open) continue;
      if (message) channel->Send(*message);  // It has no stream yet, so this only queues.
      open = message.has_value();
    }
    if (--accepting_ == 0) early_calls_.clear();
    if (open) channels_[peer] = channel;
    lock.unlock();
    if (!open) return arrival.stream->Close("it refused the connection");
    channel->Accept(arrival.stream);
  }

  // So a stream never comes before the proof that it shows is known, and none need be kept.
  void Invite(const PeerInfo& peer, const std::shared_ptr<Connection>& connection) {
    const Nonce nonce = NewNonce();
    for (const StreamKind kind : {StreamKind::kLink, StreamKind::kBulk}) {
      ExpectedStream stream = {kind, ProofFor(kind, peer.secret, BytesOf(nonce)), connection};
      const std::lock_guard lock(mutex_);
      std::erase_if(expected_, [](const ExpectedStream& old) { return old.connection.expired(); });
      expected_.push_back(std::move(stream));
    }
    environment_.SendToTwin(peer.id, BytesOf(nonce));
  }

  // Each proof is good for one stream.
  void AcceptData(const Network::Arrival& arrival) {
    std::shared_ptr<Connection> connection;
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find_if(expected_, [&](const ExpectedStream& stream) {
      return stream.kind == arrival.kind && IsSameProof(arrival.proof, stream.proof);
    });
    if (found != expected_.end()) {
      connection = found->connection.lock();
      expected_.erase(found);
    }
    lock.unlock();
    if (connection == nullptr) return arrival.stream->Close("the peer does not expect this stream");
    network_->Trust(arrival.remote_address);
    connection->Accept(arrival.kind, arrival.stream);
  }

  Environment& environment_;
  const std::unique_ptr<Network> network_;
  std::optional<PeerTable<Connection>> peers_{std::in_place};

  mutable std::mutex mutex_;
  bool listening_ = false;
  bool closing_ = false;
  std::unordered_map<PeerId, std::shared_ptr<ControlChannel>> channels_;
  // The host may use an id before OnAccept has returned it. These are its messages, and null for
  // its hanging up.
  std::vector<std::pair<PeerId, std::optional<std::string>>> early_calls_;
  int accepting_ = 0;
  std::unordered_map<PeerId, Call> uninvited_;  // Waiting for the twin's nonce.
  std::vector<ExpectedStream> expected_;
};

// The ABI has no call for "I am draining", so a worker lends a descriptor that becomes readable.
Status OpenDraining(Environment& environment, Descriptor* draining) {
  const std::optional<std::string> text = environment.Setting("drain_fd");
  if (!text) return {};
  const char* const end = text->data() + text->size();
  int number = -1;
  if (std::from_chars(text->data(), end, number).ptr == end) {
    *draining = Descriptor(fcntl(number, F_DUPFD_CLOEXEC, 0));
  }
  if (draining->is_open()) return {};
  return {Code::kInvalidArgument,
          "grpc.drain_fd must be the number of an open descriptor, not \"" + *text + "\""};
}

Status Create(Environment& environment, std::unique_ptr<Transport>* transport) {
  std::shared_ptr<const TlsIdentity> tls;
  if (Status status = TlsIdentity::Load(environment, &tls); !status.ok()) return status;
  Descriptor draining;
  if (Status status = OpenDraining(environment, &draining); !status.ok()) return status;
  std::unique_ptr<Network> network;
  if (Status status = Network::Create(std::move(tls), std::move(draining), &network); !status.ok())
    return status;
  *transport = std::make_unique<GrpcTransport>(environment, std::move(network));
  return {};
}

}  // namespace
}  // namespace weft::plugin::rpc

WEFT_EXPORT_TRANSPORT("grpc", 10, weft::plugin::rpc::Create);
