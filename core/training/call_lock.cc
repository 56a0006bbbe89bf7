#include "core/training/call_lock.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace weft::internal {
namespace {

// How soon a call that waits notices its cancellation.
constexpr absl::Duration kLongestSlice = absl::Milliseconds(50);

}  // namespace

absl::Status AwaitEarlierCall(std::string_view object, const RunOptions& options,
                              absl::FunctionRef<bool(absl::Duration slice)> wait) {
  bool has_ended = false;
  const auto is_over = [&](absl::Duration slice) {
    has_ended = wait(std::min(slice, kLongestSlice));
    return has_ended || (options.cancellation && options.cancellation->is_cancelled());
  };
  WEFT_ASSIGN_OR_RETURN(const bool in_time, WaitInterruptibly(options.timeout, is_over));
  if (has_ended) return absl::OkStatus();
  if (in_time) {
    return Annotate(options.cancellation->reason(),
                    absl::StrCat("waiting for an earlier call on ", object));
  }
  return absl::DeadlineExceededError(absl::StrCat("an earlier call on ", object,
                                                  " has yet to end after ",
                                                  absl::FormatDuration(options.timeout)));
}

absl::Status CallMutex::Take(const RunOptions& options) {
  WEFT_RETURN_IF_ERROR(origin_.Check());  // First, as a forked child may find the lock held.
  {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(is_taken_, true)) return absl::OkStatus();
  }
  return AwaitEarlierCall(object_, options, [this](absl::Duration slice) {
    std::unique_lock lock(mutex_);
    freed_.wait_for(lock, absl::ToChronoNanoseconds(slice), [this] { return !is_taken_; });
    return !std::exchange(is_taken_, true);
  });
}

void CallMutex::GiveBack() {
  const std::lock_guard lock(mutex_);
  is_taken_ = false;
  freed_.notify_all();
}

CallLock::CallLock(CallMutex& mutex, const RunOptions& options)
    : mutex_(mutex), status_(mutex.Take(options)) {
  if (status_.ok()) lock_.emplace(mutex_.held_);
}

CallLock::~CallLock() {
  if (!status_.ok()) return;
  lock_.reset();
  mutex_.GiveBack();
}

}  // namespace weft::internal
