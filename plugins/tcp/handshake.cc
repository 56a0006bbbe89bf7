#include "plugins/tcp/handshake.h"

#include <cerrno>
#include <random>
#include <utility>

namespace weft::plugin::tcp {
namespace {

// Beyond this many callers that have not said who they are, the oldest is dropped.
constexpr size_t kMaxCalls = 64;
// Hosts that met with no network are on one machine.
constexpr std::string_view kLoopback = "127.0.0.1";

uint64_t MakeClaim(bool has_dialled) {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(0, INT64_MAX)(random) | uint64_t{has_dialled}
                                                                             << 63;
}

}  // namespace

Handshake::Handshake(std::string secret, std::vector<std::string> hosts, const Premises& premises,
                     Poller& poller, uint64_t tag)
    : secret_(std::move(secret)),
      hosts_(hosts.empty() ? std::vector{std::string(kLoopback)} : hosts),
      premises_(premises),
      poller_(poller),
      tag_(tag),
      claim_(MakeClaim(!hosts.empty())) {}

std::string Handshake::Introduce() const {
  std::string message(BytesOf(Introduction{claim_, nonce_}));
  for (const std::string& host : hosts_) message += host + "\n";
  return message;
}

Status Handshake::OnTwinMessage(std::string_view message, std::string* reply) {
  Introduction introduction{};
  Invitation invitation{};
  if (!is_caller_ && FromBytes(message.substr(0, sizeof introduction), &introduction)) {
    is_caller_ = claim_ > introduction.claim;
    twins_nonce_ = introduction.nonce;
    if (*is_caller_) return {};
    Status status = Listen(message.substr(sizeof introduction), &invitation);
    if (status.ok()) *reply = BytesOf(invitation);
    return status;
  }
  if (is_caller_ == true && called_.empty() && FromBytes(message, &invitation) &&
      invitation.host < hosts_.size()) {
    return Dial(invitation);
  }
  return ProtocolError("it sent a malformed message while connecting");
}

Status Handshake::ListenAt(const std::string& host, int* port) {
  const PortRange& ports = premises_.ports;
  Status status;
  for (int candidate = ports.first; candidate <= ports.last; ++candidate) {
    HostPort address{host, candidate};
    std::shared_ptr<TcpSocket> socket;
    if (status = TcpSocket::Listen(&address, &socket); !status.ok()) continue;
    *port = address.port;
    listener_ = std::make_unique<Wire>(std::move(socket), poller_);
    return listener_->Watch(tag_);
  }
  if (ports.first == 0) return status;
  return {status.code(), "no port of the setting tcp.ports is free at " + host};
}

Status Handshake::Listen(std::string_view hosts, Invitation* invitation) {
  const FrontDoor& front = premises_.front_door;
  std::string chosen;
  uint16_t index = 0;
  for (size_t end = 0; (end = hosts.find('\n')) != std::string_view::npos; ++index) {
    const HostPort address{std::string(hosts.substr(0, end)), 0};
    hosts.remove_prefix(end + 1);
    std::vector<SocketAddress> resolved;
    if (!Resolve(address, /*numeric_only=*/true, &resolved).ok()) break;
    const std::string host = resolved.front().ToHostPort().host;
    if (front.Covers(host) && resolved.front().IsOfThisMachine()) {
      chosen = host;
      invitation->host = index;
      break;
    }
    // If none will do, something between the hosts translates addresses or forwards ports.
    if (index == 0) chosen = front.host.empty() ? kLoopback : front.host;
  }
  if (chosen.empty()) return ProtocolError("it named no address to listen at");
  int port = 0;
  const Status status = ListenAt(chosen, &port);
  if (!status.ok()) return {status.code(), "cannot listen: " + status.message()};
  invitation->port = port;
  return {};
}

Status Handshake::Dial(Invitation invitation) {
  const HostPort address{hosts_[invitation.host], invitation.port};
  called_ = address.ToString();
  std::vector<SocketAddress> resolved;
  Status status = Resolve(address, /*numeric_only=*/true, &resolved);
  for (const Lane lane : {kLink, kBulk}) {
    std::shared_ptr<TcpSocket> socket;
    if (status.ok()) status = TcpSocket::StartConnect(resolved.front(), &socket);
    if (!status.ok()) break;
    Wire& wire = *calls_.emplace_back(std::make_unique<Wire>(socket, poller_), lane).wire;
    status = wire.Watch(tag_);
    if (status.ok()) status = wire.AwaitRoom(true);
  }
  if (status.ok()) return {};
  return {status.code(), "cannot connect to " + called_ + ": " + status.message()};
}

// Takes few enough that each call is heard once before it can be dropped.
Status Handshake::AcceptCalls() {
  for (size_t count = 0; count < kMaxCalls / 2; ++count) {
    std::string address;
    std::shared_ptr<TcpSocket> socket = listener_->socket().Accept(&address);
    if (socket == nullptr) {
      const bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
      return exhausted ? SystemError("accept a connection") : Status();
    }
    if (calls_.size() == kMaxCalls) calls_.pop_front();
    Call& call = calls_.emplace_back(std::make_unique<Wire>(std::move(socket), poller_));
    if (Status status = call.wire->Watch(tag_); !status.ok()) return status;
  }
  return {};
}

Status Handshake::Advance() {
  if (Status status = listener_ != nullptr ? AcceptCalls() : Status(); !status.ok()) return status;
  for (auto call = calls_.begin(); call != calls_.end();) {
    const Status status = Converse(*call);
    if (!status.ok() && *is_caller_) {
      return {status.code(), "cannot connect to " + called_ + ": " + status.message()};
    }
    // A stranger's call must not end the wait for the twin's.
    call = !status.ok() || call->wire == nullptr ? calls_.erase(call) : std::next(call);
  }
  return {};
}

Status Handshake::Greet(Call& call) const {
  const std::string hello = WithProof({call.lane, *is_caller_}, secret_, twins_nonce_);
  size_t written = 0;
  Status status = call.wire->Write(hello, {}, &written);
  if (!status.ok() || (written == 0 && *is_caller_)) return status;  // It is still connecting.
  if (written < hello.size()) return {Code::kUnavailable, "a new connection took no greeting"};
  call.greeted = true;
  return call.wire->AwaitRoom(false);
}

Status Handshake::Converse(Call& call) {
  if (*is_caller_ && !call.greeted) return Greet(call);

  // Whatever follows the Hello is for the wire's next owner.
  std::string rest(sizeof(Hello) + kProofSize - call.heard.size(), '\0');
  size_t count = 0;
  if (Status status = call.wire->Read(rest, {}, &count); !status.ok()) return status;
  call.heard.append(rest, 0, count);
  if (count < rest.size()) return {};

  if (!*is_caller_) call.lane = call.heard.front() == kBulk ? kBulk : kLink;
  if (!IsSameProof(call.heard, WithProof({call.lane, !*is_caller_}, secret_, nonce_)) ||
      wires_[call.lane] != nullptr) {
    return {Code::kPermissionDenied, "what answered is not the peer"};
  }
  if (Status status = call.greeted ? Status() : Greet(call); !status.ok()) return status;
  call.wire->Unwatch();
  wires_[call.lane] = std::move(call.wire);
  return {};
}

}  // namespace weft::plugin::tcp
