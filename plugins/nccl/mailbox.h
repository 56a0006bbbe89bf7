#ifndef PLUGINS_NCCL_MAILBOX_H_
#define PLUGINS_NCCL_MAILBOX_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "core/transport/sdk/callback.h"

namespace weft::plugin::nccl {

// Carries tasks, in order, from any thread to one.
class Mailbox {
 public:
  // Runs the task at once if the mailbox is closed.
  void Post(Callback<> task) {
    std::unique_lock lock(mutex_);
    if (closed_) {
      lock.unlock();
      return task();
    }
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

  // All that has been posted. It waits for something until the deadline, or for ever with none.
  std::deque<Callback<>> Take(std::optional<std::chrono::steady_clock::time_point> deadline) {
    std::unique_lock lock(mutex_);
    const auto has_tasks = [this] { return !tasks_.empty(); };
    if (deadline) {
      posted_.wait_until(lock, *deadline, has_tasks);
    } else {
      posted_.wait(lock, has_tasks);
    }
    return std::exchange(tasks_, {});
  }

  // Runs tasks until there are none, and closes.
  void Close() {
    for (;;) {
      std::deque<Callback<>> tasks;
      {
        const std::lock_guard lock(mutex_);
        closed_ = tasks_.empty();
        if (closed_) return;
        tasks.swap(tasks_);
      }
      for (Callback<>& task : tasks) task();
    }
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Callback<>> tasks_;
  bool closed_ = false;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_MAILBOX_H_
