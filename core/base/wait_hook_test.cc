#include "core/base/wait_hook.h"

#include <atomic>
#include <mutex>
#include <thread>

#include "absl/time/clock.h"
#include "core/base/future.h"
#include "core/base/testing.h"

namespace weft {
namespace {

thread_local bool holds_global_lock = false;

// An interpreter in miniature. The test's thread starts with its lock.
class WaitHookTest : public ::testing::Test, public WaitHook {
 protected:
  WaitHookTest() {
    SetWaitHook(this);
    TakeLock();
  }
  ~WaitHookTest() override {
    DropLock();
    SetWaitHook(nullptr);
  }

  void* Suspend() override {
    if (!holds_global_lock) return nullptr;
    DropLock();
    return this;
  }
  void Resume(void*) override { TakeLock(); }
  bool IsInterrupted(bool holds_lock) override {
    held_lock_when_asked_ = holds_lock;
    return interrupted_;
  }

  void TakeLock() {
    global_lock_.lock();
    holds_global_lock = true;
  }
  void DropLock() {
    holds_global_lock = false;
    global_lock_.unlock();
  }

  // A thread that sets `promise` once it can have the lock.
  std::jthread SetUnderLock(Promise<int>& promise) {
    return std::jthread([this, promise = std::move(promise)]() mutable {
      const std::lock_guard lock(global_lock_);
      promise.Set(7);
    });
  }

  std::atomic<bool> interrupted_ = false;
  bool held_lock_when_asked_ = false;

 private:
  std::mutex global_lock_;
};

TEST_F(WaitHookTest, AwaitGivesUpTheLockAndTakesItBack) {
  Promise<int> promise;
  const Future<int> future = promise.future();
  const std::jthread other = SetUnderLock(promise);
  EXPECT_EQ(future.Await().value_or(0), 7);
  EXPECT_TRUE(holds_global_lock);
}

TEST_F(WaitHookTest, WaitForGivesUpTheLockAndIsNotInterrupted) {
  interrupted_ = true;
  Promise<int> promise;
  const Future<int> future = promise.future();
  const absl::Time start = absl::Now();
  EXPECT_FALSE(future.WaitFor(absl::Milliseconds(150)));
  EXPECT_GE(absl::Now() - start, absl::Milliseconds(140));
  const std::jthread other = SetUnderLock(promise);
  EXPECT_TRUE(future.WaitFor(testing::kPatience));
}

TEST_F(WaitHookTest, AnInterruptedAwaitLeavesTheOperationGoing) {
  interrupted_ = true;
  Promise<int> promise;
  const Future<int> future = promise.future();
  EXPECT_TRUE(absl::IsCancelled(future.Await().status()));
  EXPECT_FALSE(held_lock_when_asked_);
  promise.Set(7);
  EXPECT_EQ(future.Await().value_or(0), 7);
}

TEST_F(WaitHookTest, TheHookIsToldOfALockThatIsHeld) {
  interrupted_ = true;
  std::mutex mutex;
  const Promise<> never;
  const internal::BlockingLock lock(mutex);
  EXPECT_FALSE(holds_global_lock);
  EXPECT_FAILS(never.future().Await(), "interrupted");
  EXPECT_TRUE(held_lock_when_asked_);
}

TEST_F(WaitHookTest, ARunOfShortWaitsIsInterrupted) {
  interrupted_ = true;
  EXPECT_TRUE(testing::Eventually([] {
    return !internal::WaitInterruptibly(absl::Seconds(1), [](absl::Duration) { return true; }).ok();
  }));
}

TEST_F(WaitHookTest, AnInterruptibleWaitKeepsToItsTimeout) {
  const auto never = [](absl::Duration slice) {
    absl::SleepFor(slice);
    return false;
  };
  EXPECT_FALSE(internal::WaitInterruptibly(absl::Milliseconds(70), never).value_or(true));
  EXPECT_FALSE(internal::WaitInterruptibly(-absl::Seconds(1), never).value_or(true));
}

}  // namespace
}  // namespace weft
