// Moves tensors over plain TCP sockets, with no thread of its own.

#include <array>
#include <charconv>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "core/transport/sdk/drain.h"
#include "core/transport/sdk/export.h"
#include "plugins/tcp/connection.h"

namespace weft::plugin::tcp {
namespace {

Status NotHostMemory() { return {Code::kUnimplemented, "tcp moves only host memory"}; }

class TcpTransport final : public Transport, Link, Polling {
 public:
  TcpTransport(Environment& environment, PortRange ports, int keepalive_seconds)
      : shared_{environment, {FrontDoor::Of(environment), ports}, keepalive_seconds} {}

  Status Open() { return shared_.poller.Open(); }

  Endpoint endpoint() const override { return Endpoint(kProtocol); }

  void Connect(const PeerInfo& peer, StatusCallback done) override {
    if (peer.endpoint != kProtocol) {
      return done({Code::kFailedPrecondition, "the peer's tcp plugin is of another release"});
    }
    auto drain = std::make_shared<Drain>();
    const auto connection = std::make_shared<Connection>(peer.id, shared_, drain, std::move(done));
    peers_.Add(peer.id, connection, std::exchange(drain, nullptr)) ? connection->Start(peer)
                                                                   : connection->Close();
  }

  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  OptionsCallback done) override {
    if (!Moves(source.kind)) return done(NotHostMemory(), {});
    const std::shared_ptr<Connection> connection = peers_.Find(peer);
    const Status status = connection ? connection->Export(id, source) : NotConnected(peer);
    const Ticket ticket{id, source.size};
    done(status, status.ok() ? BytesOf(ticket) : TransportOptions());
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  TransportOptions options, StatusCallback done) override {
    if (!Moves(destination.kind)) return done(NotHostMemory());
    const std::shared_ptr<Connection> connection = peers_.Find(peer);
    if (connection == nullptr) return done(NotConnected(peer));
    connection->Fetch(id, destination, options, std::move(done));
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    const std::shared_ptr<Connection> connection = peers_.Find(peer);
    if (connection == nullptr) return peers_.FailWhenDrained(peer, std::move(done));
    connection->Release(id);
    done({});
  }

  void Disconnect(PeerId peer, StatusCallback done) override {
    peers_.Disconnect(peer, std::move(done));
  }

  void OnTwinMessage(PeerId peer, std::string_view message) override {
    if (const auto connection = peers_.Find(peer)) connection->OnTwinMessage(message);
  }

  Link* link() override { return this; }
  Polling* polling() override { return this; }

 private:
  void SendMessage(PeerId peer, std::string_view message) override {
    if (const auto connection = peers_.Find(peer)) connection->SendMessage(message);
  }

  bool Progress() override {
    // A host that spins on another transport must not pay for a system call here.
    if (shared_.connections.load(std::memory_order_relaxed) == 0) return false;
    std::array<uint64_t, 64> buffer;
    const std::span<const uint64_t> tags = shared_.poller.Ready(buffer);
    for (const uint64_t tag : tags) {
      if (const auto connection = peers_.Find(tag / Connection::kTagsPerPeer))
        connection->OnReady(tag);
    }
    return !tags.empty();
  }

  // All work waits in a socket, and the descriptor is readable for as long as it does.
  bool Arm() override { return true; }
  int descriptor() override { return shared_.poller.descriptor(); }

  Shared shared_;
  PeerTable<Connection> peers_;
};

// "FIRST-LAST", or one port.
std::optional<PortRange> ParsePorts(std::string_view text) {
  const auto port = [](std::string_view digits) {
    uint16_t number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    return error == std::errc() && end == digits.end() ? number : 0;
  };
  const size_t dash = text.find('-');
  const PortRange ports{port(text.substr(0, dash)), port(text.substr(dash + 1))};
  if (ports.first == 0 || ports.first > ports.last) return std::nullopt;
  return ports;
}

// The kernel sends at most 127 probes.
std::optional<int> ParseKeepalive(std::string_view text) {
  int seconds = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seconds);
  if (error != std::errc() || end != text.end() || seconds < 2 || seconds > 240)
    return std::nullopt;
  return seconds;
}

Status CreateTransport(Environment& environment, std::unique_ptr<Transport>* transport) {
  const std::optional<std::string> setting = environment.Setting("ports");
  const std::optional<PortRange> ports = setting ? ParsePorts(*setting) : PortRange();
  if (!ports) {
    return {Code::kInvalidArgument, "the setting tcp.ports is \"" + *setting +
                                        "\", but must be a range of ports, as in 7100-7199"};
  }
  const std::string keepalive = environment.Setting("keepalive_seconds").value_or("8");
  const std::optional<int> seconds = ParseKeepalive(keepalive);
  if (!seconds) {
    return {Code::kInvalidArgument, "the setting tcp.keepalive_seconds is \"" + keepalive +
                                        "\", but must be a whole number from 2 to 240"};
  }
  auto made = std::make_unique<TcpTransport>(environment, *ports, *seconds);
  if (Status status = made->Open(); !status.ok()) return status;
  *transport = std::move(made);
  return {};
}

}  // namespace
}  // namespace weft::plugin::tcp

WEFT_EXPORT_TRANSPORT("tcp", 40, weft::plugin::tcp::CreateTransport);
