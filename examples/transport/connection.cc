#include "examples/transport/connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

namespace example {
namespace {

using sdk::Code;
using sdk::Status;

Status SystemError(const std::string& what) {
  return {Code::kUnavailable, what + ": " + std::generic_category().message(errno)};
}

// An abstract address, which leaves no file behind.
sockaddr_un AddressOf(const std::string& name) {
  sockaddr_un address = {AF_UNIX, {}};
  name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return address;
}

}  // namespace

// The views in `peer` are valid only during Connect, so they are copied.
Connection::Connection(const Context& context, const sdk::PeerInfo& peer,
                       std::shared_ptr<sdk::Drain> drain)
    : context_(context),
      peer_(peer.id),
      twin_endpoint_(peer.endpoint),
      secret_(peer.secret),
      drain_(std::move(drain)) {}

bool Connection::Open(const std::string& name, sdk::StatusCallback connected) {
  std::unique_lock lock(mutex_);
  Status status = sdk::NotConnected(peer_);
  if (drain_ != nullptr) {
    const sockaddr_un address = AddressOf(name);
    socket_ = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (socket_ >= 0 &&
        bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
      connected_ = BeforeDisconnect(std::move(connected));
      return true;
    }
    status = SystemError("cannot open a socket");
  }
  lock.unlock();
  connected(status);
  return false;
}

void Connection::Greet(std::string_view twin_suffix) {
  std::unique_lock lock(mutex_);
  if (socket_ < 0 || !twin_name_.empty()) return;
  twin_name_ = twin_endpoint_ + std::string(twin_suffix);
  const sockaddr_un address = AddressOf(twin_name_);
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    // The host shows this as the reason why it chose another transport.
    const Status cause = SystemError("the peer is not on this machine");
    lock.unlock();
    return Break(cause);
  }
  outgoing_.push_front({{Type::kGreeting, 0, 0}});
  Watch(EPOLL_CTL_ADD);
}

bool Connection::Offer(sdk::TransferId id, sdk::TensorView source) {
  const std::lock_guard lock(mutex_);
  if (drain_ != nullptr) sources_[id] = source;
  return drain_ != nullptr;
}

void Connection::Withdraw(sdk::TransferId id) {
  const std::lock_guard lock(mutex_);
  sources_.erase(id);
}

void Connection::Fetch(sdk::TransferId id, sdk::TensorView destination, sdk::StatusCallback done) {
  std::unique_lock lock(mutex_);
  if (drain_ == nullptr) {
    lock.unlock();
    return done(sdk::NotConnected(peer_));
  }
  // Only queued: the caller must not wait for the peer, or for room in the socket.
  incoming_.emplace(id, Incoming{destination, BeforeDisconnect(std::move(done))});
  Enqueue({Type::kRequest, id, destination.size});
}

void Connection::Pump() {
  Completion completion;
  std::unique_lock lock(mutex_);
  if (socket_ < 0) return;
  Status status = SendPacket();
  if (status.ok()) status = ReceivePacket(completion);
  lock.unlock();
  if (completion.done) completion.done(completion.status);
  if (!status.ok()) Break(status);
}

Status Connection::SendPacket() {
  if (outgoing_.empty()) return {};
  auto& [header, sent] = outgoing_.front();
  std::string_view payload;
  if (header.type == Type::kGreeting) payload = secret_;
  if (header.type == Type::kChunk) {
    // Looked up for each chunk, since the source may have been released meanwhile.
    const auto source = sources_.find(header.id);
    if (source == sources_.end() || source->second.size != header.size) {
      header.type = Type::kRefusal;
    } else {
      payload = {static_cast<const char*>(source->second.data) + sent,
                 std::min(header.size - sent, context_.chunk_bytes)};
    }
  }
  iovec parts[] = {{&header, sizeof header}, {const_cast<char*>(payload.data()), payload.size()}};
  const msghdr packet = {nullptr, 0, parts, 2, nullptr, 0, 0};
  if (sendmsg(socket_, &packet, MSG_NOSIGNAL) < 0) {
    return errno == EAGAIN ? Status() : SystemError("cannot send to the peer");
  }
  sent += payload.size();
  if (header.type != Type::kChunk || sent == header.size) outgoing_.pop_front();
  if (outgoing_.empty()) Watch(EPOLL_CTL_MOD);
  return {};
}

Status Connection::ReceivePacket(Completion& completion) {
  Header header = {};
  sockaddr_un sender = {};
  iovec parts[] = {{&header, sizeof header}, {payload_.data(), payload_.size()}};
  msghdr packet = {&sender, sizeof sender, parts, 2, nullptr, 0, 0};
  const ssize_t size = recvmsg(socket_, &packet, 0);
  if (size < 0) return errno == EAGAIN ? Status() : SystemError("cannot receive from the peer");
  // Anyone could write to the socket before it was connected.
  const sockaddr_un twin = AddressOf(twin_name_);
  if (std::memcmp(&sender, &twin, sizeof twin) != 0) return {};
  if (static_cast<size_t>(size) < sizeof header) return {Code::kDataLoss, "a packet is cut short"};
  return Handle(header, {payload_.data(), size - sizeof header}, completion);
}

// Nothing that a peer sends is trusted to be in bounds.
Status Connection::Handle(const Header& header, std::string_view payload, Completion& completion) {
  if (connected_) {
    if (header.type != Type::kGreeting || payload != secret_) {
      return {Code::kPermissionDenied, "the peer does not know this pair's secret"};
    }
    completion.done = std::exchange(connected_, {});
    return {};
  }
  if (header.type == Type::kRequest) {
    Enqueue({Type::kChunk, header.id, header.size});
    return {};
  }

  const auto entry = incoming_.find(header.id);
  if (entry == incoming_.end()) return {Code::kDataLoss, "the peer sent what was not requested"};
  auto& [destination, done, received] = entry->second;
  if (header.type == Type::kChunk) {
    if (payload.size() > destination.size - received) {
      return {Code::kDataLoss, "the peer sent more than was requested"};
    }
    std::copy(payload.begin(), payload.end(), static_cast<char*>(destination.data) + received);
    received += payload.size();
    if (received < destination.size) return {};
  } else {
    completion.status = {Code::kAborted, "the peer no longer offers the tensor"};
  }
  completion.done = std::move(done);
  incoming_.erase(entry);
  return {};
}

void Connection::Enqueue(const Header& header) {
  outgoing_.push_back({header});
  if (outgoing_.size() == 1) Watch(EPOLL_CTL_MOD);
}

// A socket nearly always has room, so an idle host would spin if that were always watched for.
void Connection::Watch(int operation) {
  epoll_event event = {EPOLLIN, {}};
  if (!outgoing_.empty()) event.events |= EPOLLOUT;
  event.data.u64 = peer_;
  epoll_ctl(context_.epoll, operation, socket_, &event);
}

// Another thread may have taken `done` out of its table and be about to call it. Its copy of the
// drain makes Disconnect wait for that.
sdk::StatusCallback Connection::BeforeDisconnect(sdk::StatusCallback done) const {
  return
      [done = std::move(done), drain = drain_](Status status) mutable { done(std::move(status)); };
}

// The host answers a failure with Disconnect, which fails the transfers.
void Connection::Break(const Status& cause) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<sdk::Drain> drain = drain_;
  if (drain == nullptr) return;
  epoll_ctl(context_.epoll, EPOLL_CTL_DEL, socket_, nullptr);
  sdk::StatusCallback connected = std::exchange(connected_, {});
  lock.unlock();
  if (connected) return connected(cause);
  context_.environment.ReportFailure(peer_, cause);
}

void Connection::Close() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<sdk::Drain> drain = std::exchange(drain_, nullptr);
  sdk::StatusCallback connected = std::exchange(connected_, {});
  auto incoming = std::exchange(incoming_, {});
  sources_.clear();
  if (socket_ >= 0) {
    epoll_ctl(context_.epoll, EPOLL_CTL_DEL, socket_, nullptr);
    close(std::exchange(socket_, -1));
  }
  lock.unlock();

  const Status cause(Code::kCancelled, "the peer was disconnected");
  if (connected) connected(cause);
  for (auto& [id, transfer] : incoming) transfer.done(cause);
}

}  // namespace example
