#include "core/base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/spin.h"

namespace weft {

// One call of Run. It lives on the caller's stack until `unfinished` reaches zero.
struct ThreadPool::Loop {
  absl::FunctionRef<void(int)> task;
  int count;
  int next;                     // Guarded by the pool's lock.
  std::atomic<int> unfinished;  // Parts that helpers have claimed and not ended.
};

ThreadPool::ThreadPool(int threads, std::string_view name, absl::Duration spin)
    : size_(std::max(threads, 1)), spin_(spin) {
  const std::string short_name(name.substr(0, 15));  // Linux's limit.
  for (int i = 0; i < size_; ++i) {
    threads_.emplace_back([this] { Work(); });
    pthread_setname_np(threads_.back().native_handle(), short_name.c_str());
  }
}

ThreadPool::~ThreadPool() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Schedule(absl::AnyInvocable<void()> task) {
  std::unique_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  Wake(1, lock);
}

void ThreadPool::WhenIdle(IdleJob job) {
  std::lock_guard lock(mutex_);
  idle_job_ = std::move(job);
}

// Announces `count` pieces of work. It notifies under the lock, since the work may be what lets
// another thread destroy the pool.
void ThreadPool::Wake(int count, std::unique_lock<std::mutex>& lock) {
  const int backlog = backlog_.fetch_add(count, std::memory_order_relaxed) + count;
  const int spinning = idle_.load(std::memory_order_relaxed) - sleeping_;
  for (int i = std::min({count, backlog - spinning, sleeping_}); i > 0; --i) {
    work_arrived_.notify_one();
  }
  lock.unlock();
}

int ThreadPool::ClaimPart(Loop& loop) {
  backlog_.fetch_sub(1, std::memory_order_relaxed);
  if (loop.next + 1 == loop.count) std::erase(loops_, &loop);
  return loop.next++;
}

void ThreadPool::Run(int count, absl::FunctionRef<void(int)> task) {
  if (count <= 1) {
    if (count == 1) task(0);
    return;
  }
  Loop loop{task, count, 1, 0};
  std::unique_lock lock(mutex_);
  loops_.push_back(&loop);
  Wake(count - 1, lock);
  task(0);

  lock.lock();
  while (loop.next < count) {
    const int part = ClaimPart(loop);
    lock.unlock();
    task(part);
    lock.lock();
  }
  lock.unlock();

  const auto finished = [&] { return loop.unfinished.load(std::memory_order_acquire) == 0; };
  if (SpinUntil(spin_, finished)) return;
  lock.lock();
  loop_finished_.wait(lock, finished);
}

void ThreadPool::HelpWithLoop(std::unique_lock<std::mutex>& lock) {
  Loop& loop = *loops_.front();
  const int part = ClaimPart(loop);
  loop.unfinished.fetch_add(1, std::memory_order_relaxed);
  lock.unlock();
  loop.task(part);
  const bool last = loop.unfinished.fetch_sub(1, std::memory_order_release) == 1;
  lock.lock();
  if (last) loop_finished_.notify_all();
}

void ThreadPool::WaitForWork(std::unique_lock<std::mutex>& lock) {
  const auto has_work = [this] { return backlog_.load(std::memory_order_relaxed) > 0; };
  const bool is_last = idle_.fetch_add(1, std::memory_order_relaxed) + 1 == size_;
  const bool has_job = is_last && idle_job_ != nullptr;
  lock.unlock();
  if (has_job) idle_job_(has_work);
  const bool seen = SpinUntil(spin_, has_work);
  lock.lock();
  if (!seen) {
    ++sleeping_;
    work_arrived_.wait(lock, [&] { return has_work() || stopping_; });
    --sleeping_;
  }
  idle_.fetch_sub(1, std::memory_order_relaxed);
}

void ThreadPool::Work() {
  const ScopedTeam team(this);
  std::unique_lock lock(mutex_);
  while (true) {
    if (!loops_.empty()) {  // Finishing work that has begun comes before starting more.
      HelpWithLoop(lock);
    } else if (!tasks_.empty()) {
      absl::AnyInvocable<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      backlog_.fetch_sub(1, std::memory_order_relaxed);
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
    } else if (stopping_) {
      return;
    } else {
      WaitForWork(lock);
    }
  }
}

}  // namespace weft
