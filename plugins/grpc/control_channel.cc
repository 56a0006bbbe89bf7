#include "plugins/grpc/control_channel.h"

#include <algorithm>
#include <utility>

namespace weft::plugin::rpc {
namespace {

// Short, so that a worker that starts late is found soon after.
constexpr std::chrono::milliseconds kMaxBackoff(200);
// A host says no more than this to a caller that it has not admitted. To one that it has, it soon
// does, if only in heartbeats.
constexpr uint64_t kMostMessagesToAStranger = 4;
// As absl::StatusCode numbers it. It tells the host that dialling again is pointless.
constexpr Code kUnauthenticated{16};

}  // namespace

void ControlChannel::Dial(HostPort address, std::chrono::milliseconds timeout,
                          StatusCallback done) {
  {
    const std::lock_guard lock(mutex_);
    address_ = std::move(address);
    dialled_ = std::move(done);
  }
  if (hung_up_) return FailDial(Code::kCancelled, "the attempt was given up");
  network_.After(timeout, [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (self == nullptr) return;
    std::unique_lock lock(self->mutex_);
    const std::string obstacle = self->obstacle_;
    lock.unlock();
    self->FailDial(Code::kUnavailable, obstacle + "; is a worker listening there?");
  });
  Attempt();
}

void ControlChannel::Attempt() {
  {
    const std::lock_guard lock(mutex_);
    if (!dialled_) return;
  }
  network_.Open(address_, StreamKind::kControl, "",
                [weak = weak_from_this()](const Status& status, const auto& stream) {
                  if (const auto self = weak.lock()) self->OnOpened(status, stream);
                });
}

void ControlChannel::OnOpened(const Status& status, const std::shared_ptr<Stream>& stream) {
  if (!status.ok()) return Retry(status.message());
  {
    const std::lock_guard lock(mutex_);
    if (!dialled_) return;
    stream_ = stream;
    obstacle_ = "it took the connection, but did not answer as a worker does";
  }
  stream->Start(shared_from_this());
}

// A port forwarder takes connections, and drops them, while the worker behind it is starting.
void ControlChannel::OnDropped() {
  network_.Probe(address_, [weak = weak_from_this()](const std::string& problem) {
    if (const auto self = weak.lock()) {
      problem.empty() ? self->Retry("") : self->FailDial(kUnauthenticated, problem);
    }
  });
}

void ControlChannel::Retry(std::string why) {
  const std::lock_guard lock(mutex_);
  if (!dialled_) return;
  if (!why.empty()) obstacle_ = std::move(why);
  backoff_ = std::min(2 * backoff_, kMaxBackoff);
  network_.After(backoff_, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Attempt();
  });
}

void ControlChannel::FailDial(Code code, const std::string& what) {
  std::unique_lock lock(mutex_);
  if (!dialled_) return;
  StatusCallback done = std::move(dialled_);
  const std::shared_ptr<Stream> stream = std::move(stream_);
  lock.unlock();
  if (stream != nullptr) stream->Abort();
  done({code, "cannot connect to " + address_.ToString() + ": " + what});
}

void ControlChannel::Accept(const std::shared_ptr<Stream>& stream) {
  {
    const std::lock_guard lock(mutex_);
    stream_ = stream;
  }
  stream->Start(shared_from_this());
  std::unique_lock lock(mutex_);
  open_ = true;
  lock.unlock();
  if (hung_up_) return HangUp();
  stream->Flush();
}

void ControlChannel::Send(std::string_view message) {
  if (sent_++ == kMostMessagesToAStranger && !caller_.empty()) network_.Trust(caller_);
  queue_.Push(message);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Stream> stream = open_ ? stream_ : nullptr;
  lock.unlock();
  if (stream != nullptr) stream->Flush();
}

void ControlChannel::HangUp() {
  hung_up_ = true;
  FailDial(Code::kCancelled, "the attempt was given up");
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Stream> stream = open_ ? stream_ : nullptr;
  lock.unlock();
  if (stream != nullptr) stream->Close("the peer closed the connection");
}

void ControlChannel::OnWelcome() {
  std::unique_lock lock(mutex_);
  if (!dialled_) return;
  StatusCallback done = std::move(dialled_);
  const std::shared_ptr<Stream> stream = stream_;
  open_ = true;
  lock.unlock();
  done({});
  stream->Flush();
}

Status ControlChannel::OnMessage(Incoming& message) {
  return ForEachMessage(message, [this](std::string_view next) {
    if (!hung_up_) environment_.OnControlMessage(peer_, next);
  });
}

void ControlChannel::Produce(Outgoing& message) { queue_.PopInto(message); }

void ControlChannel::OnClosed(const Status& cause) {
  std::unique_lock lock(mutex_);
  const bool dialling = static_cast<bool>(dialled_);
  const bool was_ours = std::exchange(stream_, nullptr) != nullptr;
  lock.unlock();
  if (!dialling) {
    if (was_ours && !hung_up_) environment_.ReportFailure(peer_, cause);
  } else if (cause.code() == Code::kPermissionDenied) {
    FailDial(Code::kUnavailable, cause.message());
  } else {
    OnDropped();
  }
}

}  // namespace weft::plugin::rpc
