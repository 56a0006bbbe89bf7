#include "core/base/future.h"

#include <chrono>

#include "core/base/fork.h"
#include "core/base/wait_hook.h"

namespace weft {
namespace internal {
namespace {

// What an inherited driver was to bring about will never happen in this process, and running it
// would take the parent's messages.
absl::Status CheckWait(const std::weak_ptr<Driver>& driver) {
  if (!IsFork()) return absl::OkStatus();
  const auto origin = std::dynamic_pointer_cast<const Origin>(driver.lock());
  return origin != nullptr ? origin->Check() : absl::OkStatus();
}

}  // namespace

void Event::Fire() {
  std::vector<absl::AnyInvocable<void()>> callbacks;
  {
    std::lock_guard lock(mutex_);
    fired_.store(true, std::memory_order_release);
    callbacks.swap(callbacks_);
  }
  changed_.notify_all();
  for (auto& callback : callbacks) callback();
}

void Event::OnFired(absl::AnyInvocable<void()> callback) {
  if (!fired()) {
    std::lock_guard lock(mutex_);
    if (!fired()) {
      callbacks_.push_back(std::move(callback));
      return;
    }
  }
  callback();
}

bool Event::Drive(absl::Duration limit) const {
  if (const std::shared_ptr<Driver> driver = driver_.lock()) {
    driver->Drive([this] { return fired(); }, limit);
  }
  return fired();
}

bool Event::Wait(absl::Duration timeout) {
  // A wait that is refused is over too, and Await says why.
  if (fired() || !CheckWait(driver_).ok()) return true;
  const BlockingScope scope;
  if (timeout <= absl::ZeroDuration() || driver_.expired()) return Sleep(timeout);
  const auto start = std::chrono::steady_clock::now();
  return Drive(timeout) ||
         Sleep(timeout - absl::FromChrono(std::chrono::steady_clock::now() - start));
}

bool Event::Sleep(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  // Longer timeouts would overflow the clock's arithmetic.
  if (timeout > absl::Hours(24 * 365 * 100)) {
    changed_.wait(lock, [this] { return fired(); });
    return true;
  }
  return changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout), [this] { return fired(); });
}

absl::Status Event::Await() {
  if (fired()) return absl::OkStatus();
  if (absl::Status refusal = CheckWait(driver_); !refusal.ok()) return refusal;
  return WaitInterruptibly(absl::InfiniteDuration(),
                           [this](absl::Duration slice) { return Wait(slice); })
      .status();
}

}  // namespace internal

Future<> AllOf(std::vector<Future<>> futures) {
  // Sets the promise when the last callback lets go of it.
  struct Join {
    ~Join() {
      absl::Status first;
      for (const absl::Status& status : statuses) first.Update(status);
      promise.Set(first);
    }
    Promise<> promise;
    std::vector<absl::Status> statuses;
  };
  const auto join = std::make_shared<Join>();
  join->statuses.resize(futures.size());
  for (size_t i = 0; i < futures.size(); ++i) {
    // One that was pending at a fork would run no callback, but it refuses a wait.
    if (internal::IsFork() && futures[i].WaitFor(absl::ZeroDuration())) {
      join->statuses[i] = futures[i].Await();
      continue;
    }
    futures[i].OnReady([join, i](const absl::Status& status) { join->statuses[i] = status; });
  }
  return join->promise.future();
}

}  // namespace weft
