// What a Channel does when either of its members leaves the Group.

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/comm/channel.h"
#include "core/comm/runtime.h"

namespace weft::comm {

absl::Status Channel::departure() {
  std::lock_guard lock(mutex_);
  return departure_;
}

void Channel::Leave(const absl::Status& cause) {
  KeyMap<Future<Tensor>> leftovers;  // Destroyed after the lock is released.
  Lock lock(mutex_);
  leaving_ = true;
  departure_ = cause;
  leftovers.swap(leftovers_);
  if (!closed_.ok()) return;
  parting_.Begin(frames_);
  inbox_.DeclineDropped();
  Fail(std::move(lock), {}, inbox_.Drop({}), cause);
}

absl::Status Channel::OnParting(const ConnectionRef& connection, PartingFrame frame) {
  if (!may_leave_) return InvalidArgument("it left a group that none may leave");
  Lock lock(mutex_);
  if (!closed_.ok()) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(parting_.OnFrame(frame));
  const absl::Status cause =
      absl::UnavailableError(absl::StrCat(connection->terms().them, " left the group"));
  if (frame.stage == PartingStage::kSentAll) {
    Fail(std::move(lock), {}, inbox_.Drop({}), cause);
  } else if (frame.stage == PartingStage::kBegun && !leaving_) {
    departure_ = cause;
    departed_ = connection->terms().them;
    parting_.Begin(frames_);
    Fail(std::move(lock), outbox_.Drop({}), {}, cause);
    KeepUnclaimed(Lock(mutex_), connection);
  }
  return absl::OkStatus();
}

// The peer cannot wait for receives that may never come, so its tensors are fetched now.
void Channel::KeepUnclaimed(Lock lock, const ConnectionRef& connection) {
  std::vector<Match> matches;
  for (Offer& offer : inbox_.TakeUnclaimed()) {
    Promise<Tensor> promise;
    const Key key = offer.header.key;
    leftovers_.try_emplace(key, promise.future());
    // A receive that comes meanwhile may need a copy, which a polling thread must not make.
    auto done = [connection, promise = std::move(promise)](absl::StatusOr<Tensor> tensor) mutable {
      connection->runtime().Defer(
          [connection, promise = std::move(promise), tensor = std::move(tensor)]() mutable {
            promise.Set(std::move(tensor));
          });
    };
    matches.push_back({std::move(offer), {.key = key, .done = std::move(done)}});
    ++filling_;
  }
  lock.unlock();
  for (Match& match : matches) Fill(connection, std::move(match));
}

void Channel::RecvAfterDeparture(Lock lock, Incoming receive) {
  const auto leftover = leftovers_.extract(receive.key);
  const absl::Status cause = departure_;
  std::string sender = departed_;
  lock.unlock();
  if (!leftover) return receive.done(cause);
  leftover.mapped().OnReady([receive = std::move(receive), sender = std::move(sender)](
                                const absl::StatusOr<Tensor>& kept) mutable {
    if (!kept.ok() || !receive.options.destination) return receive.done(kept);
    const OfferHeader header{.key = receive.key, .dtype = kept->dtype(), .shape = kept->shape()};
    absl::StatusOr<Tensor> tensor = Destination(header, std::move(receive.options), sender);
    if (tensor.ok()) std::ranges::copy(kept->bytes(), tensor->mutable_data());
    receive.done(std::move(tensor));
  });
}

}  // namespace weft::comm
