#include "core/base/wait_hook.h"

#include <algorithm>
#include <atomic>
#include <chrono>

namespace weft {
namespace {

// Short enough that Ctrl-C feels immediate.
constexpr absl::Duration kSlice = absl::Milliseconds(50);

std::atomic<WaitHook*> current_hook = nullptr;
thread_local int locks_held = 0;
thread_local std::chrono::steady_clock::time_point next_question;

}  // namespace

WaitHook* SetWaitHook(WaitHook* hook) { return current_hook.exchange(hook); }

BlockingScope::BlockingScope()
    : hook_(current_hook.load()), token_(hook_ != nullptr ? hook_->Suspend() : nullptr) {}

BlockingScope::~BlockingScope() {
  if (token_ != nullptr) hook_->Resume(token_);
}

namespace internal {

BlockingLock::BlockingLock(std::mutex& mutex) : lock_(mutex) { ++locks_held; }

BlockingLock::~BlockingLock() { --locks_held; }

absl::StatusOr<bool> WaitInterruptibly(absl::Duration timeout,
                                       absl::FunctionRef<bool(absl::Duration slice)> wait) {
  const BlockingScope scope;
  WaitHook* const hook = current_hook.load();
  const absl::Duration slice = hook != nullptr ? kSlice : absl::Hours(24);
  const auto start = std::chrono::steady_clock::now();
  absl::Duration left = timeout;
  for (auto now = start;;) {
    // The time runs on between waits, so a long run of short ones can be interrupted too.
    if (hook != nullptr && now >= next_question) {
      next_question = now + absl::ToChronoNanoseconds(kSlice);
      if (hook->IsInterrupted(locks_held > 0))
        return absl::CancelledError("the wait was interrupted");
    }
    if (wait(std::clamp(left, absl::ZeroDuration(), slice))) return true;
    now = std::chrono::steady_clock::now();
    left = timeout - absl::FromChrono(now - start);
    if (left <= absl::ZeroDuration()) return false;
  }
}

}  // namespace internal
}  // namespace weft
