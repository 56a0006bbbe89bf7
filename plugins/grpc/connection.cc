#include "plugins/grpc/connection.h"

#include <utility>

namespace weft::plugin::rpc {

Connection::Connection(Environment& environment, PeerId peer, std::shared_ptr<Drain> drain)
    : environment_(environment), peer_(peer), transfers_(std::move(drain)) {}

void Connection::WhenConnected(StatusCallback done) {
  std::unique_lock lock(mutex_);
  if (failure_.ok()) {
    connected_ = std::move(done);
    return;
  }
  lock.unlock();
  done(failure_);
}

void Connection::Dial(Network& network, const HostPort& address, StreamKind kind,
                      std::string proof) {
  network.Open(address, kind, std::move(proof),
               [weak = weak_from_this(), kind, address](const Status& status, const auto& stream) {
                 const auto self = weak.lock();
                 if (self == nullptr) return;
                 if (status.ok()) {
                   self->Start(self->lane(kind), stream);
                 } else {
                   self->Fail({status.code(), "cannot connect to " + address.ToString() + ": " +
                                                  status.message()});
                 }
               });
}

void Connection::Accept(StreamKind kind, const std::shared_ptr<Stream>& stream) {
  if (!Start(lane(kind), stream)) return stream->Close("the peer does not expect this stream");
  lane(kind).OnWelcome();
}

bool Connection::Start(Lane& lane, const std::shared_ptr<Stream>& stream) {
  {
    const std::lock_guard lock(mutex_);
    if (!failure_.ok() || lane.stream != nullptr) return false;
    lane.stream = stream;
  }
  stream->Start({shared_from_this(), &lane});
  return true;
}

void Connection::Send(std::string_view message) {
  {
    const std::lock_guard lock(mutex_);
    if (!failure_.ok()) return;
  }
  messages_.Push(message);
  link_.Flush();
}

void Connection::Fetch(TransferId id, TensorView destination, TransportOptions options,
                       StatusCallback done) {
  transfers_.Fetch(id, destination, options, std::move(done));
  bulk_.Flush();
}

void Connection::Close() {
  closed_ = true;
  const Status cause = {Code::kCancelled, "the connection was closed"};
  Fail(cause);
  // Another thread's Fail may have yet to get this far, and no offer may follow the release.
  transfers_.Fail(cause);
  transfers_.ReleaseAll();
}

void Connection::Fail(const Status& cause) {
  std::unique_lock lock(mutex_);
  if (!failure_.ok()) return;
  failure_ = cause;
  StatusCallback connected = std::move(connected_);
  const std::shared_ptr<Stream> streams[] = {std::move(link_.stream), std::move(bulk_.stream)};
  lock.unlock();
  for (const std::shared_ptr<Stream>& stream : streams) {
    if (stream != nullptr) stream->Abort();
  }
  if (connected) {
    connected(cause);
  } else if (!closed_) {
    environment_.ReportFailure(peer_, cause);
  }
  transfers_.Fail(cause);
}

void Connection::Lane::OnWelcome() {
  std::unique_lock lock(owner.mutex_);
  open = true;
  StatusCallback connected;
  if (owner.link_.open && owner.bulk_.open) connected = std::move(owner.connected_);
  lock.unlock();
  if (connected) connected({});
  Flush();
}

Status Connection::Lane::OnMessage(Incoming& message) {
  if (kind == StreamKind::kLink) {
    return ForEachMessage(message, [this](std::string_view next) {
      if (!owner.closed_) owner.environment_.OnLinkMessage(owner.peer_, next);
    });
  }
  Status status = owner.transfers_.Consume(message);
  Flush();
  return status;
}

void Connection::Lane::Produce(Outgoing& message) {
  if (kind == StreamKind::kLink) return owner.messages_.PopInto(message);
  owner.transfers_.Produce(message);
}

void Connection::Lane::Flush() {
  std::unique_lock lock(owner.mutex_);
  const std::shared_ptr<Stream> flushed = open ? stream : nullptr;
  lock.unlock();
  if (flushed != nullptr) flushed->Flush();
}

}  // namespace weft::plugin::rpc
