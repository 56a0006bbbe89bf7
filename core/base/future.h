// A result that one party sets, once, and that others wait for or react to.
//
//   Promise<int> promise;
//   Future<int> future = promise.future();
//   pool.Schedule([promise = std::move(promise)]() mutable { promise.Set(42); });
//   absl::StatusOr<int> answer = future.Await();
//
// A Promise that is destroyed unset fails its Future, so a lost callback is an error and not a
// hang. Future<> carries only a Status. Futures are cheap to copy, and thread-safe.

#ifndef CORE_BASE_FUTURE_H_
#define CORE_BASE_FUTURE_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft {
namespace internal {

// Work that brings a result about, and that a thread which waits for the result may as well do.
class Driver {
 public:
  virtual ~Driver() = default;
  // Returns when `ready` holds, when there has been nothing to do for a while, or after `limit`.
  virtual void Drive(absl::FunctionRef<bool()> ready, absl::Duration limit) = 0;
};

// The part of a future's state that does not depend on its type.
class Event {
 public:
  bool fired() const { return fired_.load(std::memory_order_acquire); }
  void Fire();
  void OnFired(absl::AnyInvocable<void()> callback);
  // The library's one blocking wait for results. Returns whether the event fired in time.
  bool Wait(absl::Duration timeout);
  // Waits with no timeout. Fails only if the wait hook interrupts it.
  absl::Status Await();
  // Before any thread waits.
  void set_driver(std::weak_ptr<Driver> driver) { driver_ = std::move(driver); }

 private:
  // Returns whether the event has fired.
  bool Drive(absl::Duration limit) const;
  bool Sleep(absl::Duration timeout);

  std::atomic<bool> fired_ = false;
  std::weak_ptr<Driver> driver_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<absl::AnyInvocable<void()>> callbacks_;
};

template <typename T>
struct FutureState : Event {
  std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>> result;
};

}  // namespace internal

template <typename T>
class Promise;

template <typename T = void>
class Future {
 public:
  using Result = decltype(internal::FutureState<T>::result);

  // A future that is ready already.
  explicit Future(Result result) : state_(std::make_shared<State>()) {
    state_->result = std::move(result);
    state_->Fire();
  }

  bool is_ready() const { return state_->fired(); }

  // Returns whether the result arrived within `timeout`.
  bool WaitFor(absl::Duration timeout) const { return state_->Wait(timeout); }

  // A program that has set a wait hook may interrupt this. It then returns Cancelled, and the
  // operation goes on.
  Result Await() const {
    if (absl::Status interrupted = state_->Await(); !interrupted.ok()) return interrupted;
    return state_->result;
  }

  // Calls `callback` once, with no lock held: here if the result is ready, and otherwise on the
  // thread that sets it. That may be a polling thread, so the callback must be quick.
  void OnReady(absl::AnyInvocable<void(const Result&)> callback) const {
    const std::shared_ptr<State> state = state_;  // The callback may destroy this Future.
    state->OnFired(
        [&result = state->result, callback = std::move(callback)]() mutable { callback(result); });
  }

 private:
  friend class Promise<T>;
  using State = internal::FutureState<T>;
  struct Shared {};
  Future(Shared, std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

template <typename T = void>
class Promise {
 public:
  using Result = typename Future<T>::Result;

  Promise() : state_(std::make_shared<internal::FutureState<T>>()) {}
  // For the library. A thread that waits for the result runs `driver` before it sleeps.
  explicit Promise(std::weak_ptr<internal::Driver> driver) : Promise() {
    state_->set_driver(std::move(driver));
  }
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&& other) noexcept {
    Promise(std::move(other)).state_.swap(state_);
    return *this;
  }
  ~Promise() {
    if (state_) Set(absl::AbortedError("the operation was abandoned before it finished"));
  }

  // Whether Set may still be called.
  bool is_pending() const { return state_ != nullptr; }

  // Requires is_pending().
  Future<T> future() const { return Future<T>(typename Future<T>::Shared{}, state_); }

  // Runs the future's callbacks, so call it with no lock held. Requires is_pending().
  void Set(Result result) {
    const auto state = std::move(state_);
    state->result = std::move(result);
    state->Fire();
  }

  // Lets a Promise stand where a `done` callback is expected.
  void operator()(Result result) { Set(std::move(result)); }

 private:
  std::shared_ptr<internal::FutureState<T>> state_;
};

// Ready when all of `futures` are, with the first error in their order.
Future<> AllOf(std::vector<Future<>> futures);

}  // namespace weft

#endif  // CORE_BASE_FUTURE_H_
