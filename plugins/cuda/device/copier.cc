#include "plugins/cuda/device/copier.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "core/base/status.h"

namespace weft::cuda {
namespace {

using enum Device::Direction;

// The polling thread can copy this much in a few microseconds.
constexpr size_t kSmallBytes = 64 * kKiB;
// Two of these leave room for small copies in the pool's first arenas.
constexpr size_t kPieceBytes = 1536 * kKiB;

cudaMemcpyKind KindOf(Device::Direction direction) {
  if (direction == kWithinDevice) return cudaMemcpyDeviceToDevice;
  return direction == kToDevice ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
}

// `request`, with `pinned` in place of its host memory.
Copier::Request Staged(Copier::Request request, std::byte* pinned) {
  if (request.direction == kToDevice) {
    request.from = pinned;
  } else {
    request.to = pinned;
  }
  return request;
}

}  // namespace

Copier::Copier(Context& context, Poller& poller, ArenaPool& pinned)
    : context_(context),
      poller_(poller),
      pinned_(pinned),
      streams_{Stream(context), Stream(context), Stream(context)},
      thread_([this] { RunThread(); }) {}

Copier::~Copier() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
  for (std::byte* piece : pieces_) {
    if (piece != nullptr) pinned_.Give(piece, kPieceBytes);
  }
}

absl::Status Copier::Start() {
  for (Stream& stream : streams_) WEFT_RETURN_IF_ERROR(stream.Start());
  // Taken now, so that a copy can go ahead even when the pool is used up.
  for (std::byte*& piece : pieces_) {
    WEFT_ASSIGN_OR_RETURN(piece, pinned_.Take(kPieceBytes));
  }
  return absl::OkStatus();
}

void Copier::Copy(const Request& request, const Mark& after, Device::Done done) {
  if (request.size == 0) return poller_.WhenReached(after, std::move(done));
  {
    const std::lock_guard lock(mutex_);
    ++unfinished_;
  }
  Device::Done finish = [this, done = std::move(done)](absl::Status status) mutable {
    done(std::move(status));
    const std::lock_guard lock(mutex_);
    if (--unfinished_ == 0 && is_stopping_) changed_.notify_one();
  };

  const void* host = request.direction == kToDevice ? request.from : request.to;
  if (request.direction == kWithinDevice || pinned_.Find(host, request.size)) {
    return CopyDirectly(request, after, std::move(finish));
  }
  if (std::byte* block = request.size <= kSmallBytes ? pinned_.TakeCached(request.size) : nullptr) {
    return CopyThrough(block, request, after, std::move(finish));
  }
  // The thread gets only copies that can start, so that it never waits for a kernel.
  poller_.WhenReached(after, [this, request, finish = std::move(finish)](absl::Status) mutable {
    const std::lock_guard lock(mutex_);
    large_copies_.emplace_back(request, std::move(finish));
    changed_.notify_one();
  });
}

void Copier::CopyDirectly(const Request& request, const Mark& after, Device::Done done) {
  const RuntimeApi& api = context_.api();
  Stream& stream = streams_[static_cast<int>(request.direction)];
  if (after.event != nullptr) {
    absl::Status status =
        context_.Call("ordering a copy", api.cudaStreamWaitEvent, stream.handle(), after.event, 0);
    if (!status.ok()) return done(std::move(status));
  }
  absl::Status status = context_.Call("copying", api.cudaMemcpyAsync, request.to, request.from,
                                      request.size, KindOf(request.direction), stream.handle());
  if (!status.ok()) return done(std::move(status));
  const absl::StatusOr<Mark> end = stream.Record();
  if (!end.ok()) {
    // The copy has been queued, and there is no other way to learn that its memory is free.
    context_.Release(api.cudaStreamSynchronize, stream.handle());
    return done(end.status());
  }
  poller_.WhenReached(*end, [&stream, end = *end, done = std::move(done)](absl::Status s) mutable {
    stream.Recycle(end);
    done(std::move(s));
  });
}

void Copier::CopyThrough(std::byte* block, const Request& request, const Mark& after,
                         Device::Done done) {
  if (request.direction == kToDevice) std::memcpy(block, request.from, request.size);
  CopyDirectly(Staged(request, block), after,
               [this, block, request, done = std::move(done)](absl::Status status) mutable {
                 if (status.ok() && request.direction == kToHost) {
                   std::memcpy(request.to, block, request.size);
                 }
                 pinned_.Give(block, request.size);
                 done(std::move(status));
               });
}

absl::Status Copier::CopyInPieces(const Request& request) {
  const auto piece = [&](size_t number) -> Request {
    const size_t offset = number * kPieceBytes;
    return {request.to + offset, request.from + offset,
            std::min(kPieceBytes, request.size - offset), request.direction};
  };
  const size_t count = (request.size + kPieceBytes - 1) / kPieceBytes;
  std::array<std::future<absl::Status>, 2> in_flight;
  absl::Status status;
  // Each turn finishes the piece of two turns ago, and starts another in its place.
  for (size_t turn = 0; turn < count + 2; ++turn) {
    std::byte* pinned = pieces_[turn % 2];
    if (in_flight[turn % 2].valid()) {
      status.Update(in_flight[turn % 2].get());
      const Request ended = piece(turn - 2);
      if (status.ok() && request.direction == kToHost) std::memcpy(ended.to, pinned, ended.size);
    }
    if (turn >= count || !status.ok()) continue;
    const Request next = piece(turn);
    if (request.direction == kToDevice) std::memcpy(pinned, next.from, next.size);
    std::promise<absl::Status> promise;
    in_flight[turn % 2] = promise.get_future();
    CopyDirectly(Staged(next, pinned), {}, [promise = std::move(promise)](absl::Status s) mutable {
      promise.set_value(std::move(s));
    });
  }
  return status;
}

void Copier::RunThread() {
  pthread_setname_np(pthread_self(), "weft-cuda-copy");
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock,
                  [&] { return !large_copies_.empty() || (is_stopping_ && unfinished_ == 0); });
    if (large_copies_.empty()) return;
    auto [request, done] = std::move(large_copies_.front());
    large_copies_.pop_front();
    lock.unlock();
    poller_.WhenReached({}, [status = CopyInPieces(request), done = std::move(done)](
                                const absl::Status&) mutable { done(std::move(status)); });
  }
}

}  // namespace weft::cuda
