#include "plugins/tcp/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <tuple>
#include <utility>

namespace weft::plugin::tcp {
namespace {

// A twin sends no more than this many.
constexpr size_t kTwinMessages = 2;
// After the bulk connection has broken, the link is read at most this many times more.
constexpr int kLastReads = 128;

Status HostsOf(const HostPort& address, bool numeric_only, std::vector<std::string>* hosts) {
  std::vector<SocketAddress> resolved;
  Status status = Resolve(address, numeric_only, &resolved);
  for (const SocketAddress& one : resolved) hosts->push_back(one.ToHostPort().host);
  return status;
}

// The host notices a cut link, but not a cut of the tensors' connection alone. The peer's kernel
// answers these probes however busy the peer is, whereas TCP_USER_TIMEOUT would also end a
// connection whose reader has paused.
void KeepAlive(const TcpSocket& socket, int seconds) {
  const auto set = [&](int level, int name, int value) {
    setsockopt(socket.descriptor(), level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, seconds / 2);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set(IPPROTO_TCP, TCP_KEEPCNT, seconds - (seconds / 2));
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

}  // namespace

Connection::Connection(PeerId peer, Shared& shared, std::shared_ptr<Drain> drain,
                       StatusCallback connected)
    : drain_(std::move(drain)), peer_(peer), shared_(shared), connected_(std::move(connected)) {
  ++shared_.connections;
}

// Only now, after the host's Disconnect, does the peer see the sockets end. Sooner, it would report
// that as the cause, in a race with the true one that our host is sending.
Connection::~Connection() {
  if (owned_streams_ != nullptr) {
    for (const std::unique_ptr<Wire>& wire : owned_streams_->wires) wire->socket().Shutdown();
  }
  --shared_.connections;
}

void Connection::Start(const PeerInfo& peer) {
  HostPort address;
  std::vector<std::string> hosts;
  if (!ParseAddress(peer.dialled_address, &address).ok() ||
      HostsOf(address, /*numeric_only=*/true, &hosts).ok()) {
    return Introduce(std::string(peer.secret), std::move(hosts));
  }
  // A slow name server must not hold up Disconnect.
  shared_.environment.Defer([weak = weak_from_this(), address, secret = std::string(peer.secret)] {
    std::vector<std::string> hosts;
    const Status status = HostsOf(address, /*numeric_only=*/false, &hosts);
    if (const std::shared_ptr<Connection> self = weak.lock()) {
      status.ok() ? self->Introduce(secret, std::move(hosts)) : self->Fail(status);
    }
  });
}

void Connection::Introduce(std::string secret, std::vector<std::string> hosts) {
  std::unique_lock lock(mutex_);
  if (ended_) return;
  handshake_.emplace(std::move(secret), std::move(hosts), shared_.premises, shared_.poller,
                     TagOf(kLanes));
  const std::string introduction = handshake_->Introduce();
  lock.unlock();
  shared_.environment.SendToTwin(peer_, introduction);
  lock.lock();
  introduced_ = true;
  HearTwin(std::move(lock));
}

void Connection::OnTwinMessage(std::string_view message) {
  std::unique_lock lock(mutex_);
  if (unheard_.size() < kTwinMessages) unheard_.emplace_back(message);
  HearTwin(std::move(lock));
}

// The twin must have our introduction before our reply to its own.
void Connection::HearTwin(std::unique_lock<std::mutex> lock) {
  if (!introduced_ || !handshake_) return;
  Status status;
  std::string reply;
  for (const std::string& message : std::exchange(unheard_, {})) {
    if (status.ok()) status = handshake_->OnTwinMessage(message, &reply);
  }
  lock.unlock();
  if (!status.ok()) return Fail(status);
  if (!reply.empty()) shared_.environment.SendToTwin(peer_, reply);
}

void Connection::AdvanceHandshake() {
  std::unique_lock lock(mutex_);
  if (!handshake_) return;
  Status status = handshake_->Advance();
  if (status.ok() && !handshake_->is_finished()) return;
  if (status.ok()) {
    owned_streams_ = std::make_unique<Streams>(handshake_->TakeWires());
    handshake_.reset();
    KeepAlive(owned_streams_->wires[kBulk]->socket(), shared_.keepalive_seconds);
    for (const Lane lane : {kLink, kBulk}) {
      if (status.ok()) status = owned_streams_->wires[lane]->Watch(TagOf(lane));
    }
    streams_ = owned_streams_.get();
  }
  StatusCallback connected = status.ok() ? std::move(connected_) : StatusCallback();
  lock.unlock();
  connected ? connected({}) : Fail(status);
}

void Connection::OnReady(uint64_t tag) {
  if (tag == TagOf(kLanes)) return AdvanceHandshake();
  Streams& streams = *streams_;
  bool got_any = true;
  Status status = tag == TagOf(kLink) ? ReadLink(streams, &got_any) : streams.receiver.Pump();
  if (status.ok()) status = streams.sender.Pump();
  if (status.ok()) return;
  // The peer's last words may say why it left.
  for (int i = 0; tag == TagOf(kBulk) && got_any && i < kLastReads; ++i) {
    std::ignore = ReadLink(streams, &got_any);
  }
  Fail(status);
}

Status Connection::Dispatch(Streams& streams, const LinkReader::Frame& frame) {
  if (frame.kind == FrameHeader::kMessage) {
    shared_.environment.OnLinkMessage(peer_, frame.payload);
    return {};
  }
  Ticket ticket{};
  if (frame.kind == FrameHeader::kRequest && FromBytes(frame.payload, &ticket)) {
    return streams.sender.OnRequest(ticket);
  }
  return ProtocolError("a frame on its link is malformed");
}

Status Connection::ReadLink(Streams& streams, bool* got_any) {
  Status status = streams.link_reader.Fill(got_any);
  streams.link_writer.Cork();
  for (std::optional<LinkReader::Frame> frame; status.ok() && !ended_;) {
    status = streams.link_reader.Next(&frame);
    if (!frame) break;
    status = Dispatch(streams, *frame);
  }
  if (!streams.link_writer.Uncork().ok()) streams.wires[kLink]->socket().Shutdown();
  return status;
}

// This may be a tensor's destructor, under its owner's locks, so no callback may run. The polling
// thread finds a socket that was shut down, once it has read all that the peer said.
void Connection::Post(FrameHeader::Kind kind, std::string_view payload) {
  Streams* streams = streams_;
  if (streams == nullptr || ended_) return;
  if (!streams->link_writer.Post(kind, payload).ok()) streams->wires[kLink]->socket().Shutdown();
}

void Connection::SendMessage(std::string_view message) {
  if (message.size() > kMaxMessageSize) {
    return Fail({Code::kInvalidArgument, "a link message is too long"});
  }
  Post(FrameHeader::kMessage, message);
}

Status Connection::Export(TransferId id, const TensorView& source) {
  Streams* streams = streams_;
  return streams != nullptr ? streams->sender.Export(id, source) : NotConnected(peer_);
}

void Connection::Fetch(TransferId id, const TensorView& destination, TransportOptions options,
                       StatusCallback done) {
  Streams* streams = streams_;
  if (streams == nullptr) return done(NotConnected(peer_));
  Ticket ticket{};
  if (!FromBytes(options, &ticket) || ticket.transfer != id) {
    return done({Code::kInvalidArgument, "the peer's tcp options are malformed"});
  }
  if (ticket.size != destination.size) {
    return done({Code::kInvalidArgument, "the peer offered " + std::to_string(ticket.size) +
                                             " bytes, but " + std::to_string(destination.size) +
                                             " were expected"});
  }
  if (ticket.size == 0) return done({});
  if (Status status = streams->receiver.Expect(id, destination, done); !status.ok()) {
    return done(std::move(status));
  }
  Post(FrameHeader::kRequest, BytesOf(ticket));
}

void Connection::Release(TransferId id) {
  if (Streams* streams = streams_) streams->sender.Release(id);
}

void Connection::End(const Status& cause, bool report) {
  std::unique_lock lock(mutex_);
  if (ended_.exchange(true)) return;
  StatusCallback connected = std::move(connected_);
  handshake_.reset();
  Streams* streams = streams_;
  lock.unlock();
  if (streams != nullptr) {
    streams->sender.Close(cause);
    for (const std::unique_ptr<Wire>& wire : streams->wires) wire->Abandon();
  }
  // The host hears of the peer before it hears of the transfers, so that it can name the cause.
  if (connected) {
    connected(cause);
  } else if (report) {
    shared_.environment.ReportFailure(peer_, cause);
  }
  if (streams != nullptr) streams->receiver.Close(cause);
}

}  // namespace weft::plugin::tcp
