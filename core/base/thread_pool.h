#ifndef CORE_BASE_THREAD_POOL_H_
#define CORE_BASE_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "core/base/parallel_for.h"

namespace weft {

// A fixed set of threads that run queued tasks, first in first out, and that lend a hand with each
// other's ParallelFor loops when idle. As one pool serves both, steps that run at once never
// oversubscribe the cores, and a loop never waits for a thread that is busy elsewhere.
//
// Thread-safe. The destructor runs what is still queued, and must not be called from a task.
class ThreadPool final : public ThreadTeam {
 public:
  // A thread that runs out of work spins for `spin` before it sleeps. Spin only with a core for
  // each thread. `name` shows in debuggers.
  ThreadPool(int threads, std::string_view name, absl::Duration spin = absl::ZeroDuration());
  ~ThreadPool() override;

  void Schedule(absl::AnyInvocable<void()> task);

  // The last thread to run out of work calls `job`, which is likely to bring more. It must return
  // once `has_work` holds, or soon anyway. Call this at most once.
  using IdleJob = absl::AnyInvocable<void(absl::FunctionRef<bool()> has_work) const>;
  void WhenIdle(IdleJob job);

  // Whether a task scheduled now would probably start at once.
  bool has_idle_thread() const { return idle_.load(std::memory_order_relaxed) > 0; }

  int size() const override { return size_; }
  void Run(int count, absl::FunctionRef<void(int)> task) override;

 private:
  struct Loop;

  void Work();
  void HelpWithLoop(std::unique_lock<std::mutex>& lock);
  void WaitForWork(std::unique_lock<std::mutex>& lock);
  int ClaimPart(Loop& loop);
  void Wake(int count, std::unique_lock<std::mutex>& lock);

  const int size_;
  const absl::Duration spin_;

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable loop_finished_;
  std::deque<absl::AnyInvocable<void()>> tasks_;
  std::vector<Loop*> loops_;  // Those with unclaimed parts.
  IdleJob idle_job_;
  int sleeping_ = 0;
  bool stopping_ = false;
  // Written under the lock, and read without it by threads that spin.
  std::atomic<int> backlog_ = 0;  // Queued tasks plus unclaimed parts.
  std::atomic<int> idle_ = 0;     // Threads that spin or sleep.

  std::vector<std::thread> threads_;
};

}  // namespace weft

#endif  // CORE_BASE_THREAD_POOL_H_
