#ifndef CORE_TRAINING_CALL_LOCK_H_
#define CORE_TRAINING_CALL_LOCK_H_

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/base/fork.h"
#include "core/base/wait_hook.h"
#include "core/session/session.h"

namespace weft::internal {

// Waits, as WaitInterruptibly does, for an earlier call on `object` to end. It also gives up at the
// timeout or the cancellation in `options`.
absl::Status AwaitEarlierCall(std::string_view object, const RunOptions& options,
                              absl::FunctionRef<bool(absl::Duration slice)> wait);

// Lets the calls on one object run one at a time. Unlike the wait for a std::mutex, the wait for a
// turn ends with Ctrl-C, a timeout or a cancellation. Thread-safe.
class CallMutex {
 public:
  // Errors call it `object`, which must outlive this.
  explicit CallMutex(std::string_view object) : object_(object) {}

 private:
  friend class CallLock;

  absl::Status Take(const RunOptions& options);
  void GiveBack();

  const std::string_view object_;
  const Origin origin_;
  std::mutex mutex_;
  std::condition_variable freed_;
  bool is_taken_ = false;
  std::mutex held_;  // Never contended. It tells the wait hook that a call is under way.
};

// A call's turn, for as long as this lives, if its status is OK.
class CallLock {
 public:
  explicit CallLock(CallMutex& mutex, const RunOptions& options = {});
  ~CallLock();

  const absl::Status& status() const { return status_; }

 private:
  const BlockingScope scope_;  // So the turn is given back before an interpreter's lock is taken.
  CallMutex& mutex_;
  const absl::Status status_;
  std::optional<BlockingLock> lock_;
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_CALL_LOCK_H_
