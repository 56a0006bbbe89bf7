// Lets a program that embeds the library act round its blocking waits.
//
// An interpreter with a global lock must give that lock up while a thread waits, since the thread
// that would end the wait may need it. It also has to look for Ctrl-C. The Python package sets a
// hook that does both. With no hook, everything here is a plain wait.
//
// Futures call the hook themselves. Code that blocks in another way uses the helpers below.

#ifndef CORE_BASE_WAIT_HOOK_H_
#define CORE_BASE_WAIT_HOOK_H_

#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft {

// Called on whichever thread waits, the library's own included.
class WaitHook {
 public:
  virtual ~WaitHook() = default;

  // The thread is about to block. Calls nest. Unless the result is null, Resume gets it afterwards.
  virtual void* Suspend() = 0;
  virtual void Resume(void* token) = 0;

  // Whether to give up the wait. Asked many times a second, between Suspend and Resume. If
  // `holds_lock`, it must run nothing that might call the library.
  virtual bool IsInterrupted(bool holds_lock) = 0;
};

// Sets the process's hook, or removes it if `hook` is null, and returns the one before. A hook must
// outlive every wait that started while it was set.
WaitHook* SetWaitHook(WaitHook* hook);

// Marks code that may block or compute for long, such as a join. Open it with no lock held.
class BlockingScope {
 public:
  BlockingScope();
  ~BlockingScope();
  BlockingScope(const BlockingScope&) = delete;
  BlockingScope& operator=(const BlockingScope&) = delete;

 private:
  WaitHook* const hook_;
  void* const token_;
};

namespace internal {

// Locks a mutex that is held across waits. Every thread must take such a mutex this way, or one
// could block on it with the interpreter's lock, which the owner needs.
class BlockingLock {
 public:
  explicit BlockingLock(std::mutex& mutex);
  ~BlockingLock();
  BlockingLock(const BlockingLock&) = delete;
  BlockingLock& operator=(const BlockingLock&) = delete;

 private:
  const BlockingScope scope_;
  const std::lock_guard<std::mutex> lock_;
};

// Calls `wait` until it returns true, and returns whether that was within `timeout`. Each call
// should block for the time that it is given, which is never above a day. Cancelled if the hook
// interrupts, so what is awaited must not refer to the caller's stack. Hold no lock but a
// BlockingLock: take others inside `wait`.
absl::StatusOr<bool> WaitInterruptibly(absl::Duration timeout,
                                       absl::FunctionRef<bool(absl::Duration slice)> wait);

}  // namespace internal
}  // namespace weft

#endif  // CORE_BASE_WAIT_HOOK_H_
