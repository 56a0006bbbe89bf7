#ifndef CORE_TRANSPORT_CONFORMANCE_WORK_THREAD_H_
#define CORE_TRANSPORT_CONFORMANCE_WORK_THREAD_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "core/transport/sdk/callback.h"

namespace weft::conformance {

// A thread that runs work in order. Call Stop before destroying it. Thread-safe.
class WorkThread {
 public:
  // Work that comes after Stop is dropped.
  void Add(plugin::Callback<> work) {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    queue_.push_back(std::move(work));
    changed_.notify_all();
  }

  void Freeze(bool frozen) {
    const std::lock_guard lock(mutex_);
    frozen_ = frozen;
    changed_.notify_all();
  }

  // Runs what is queued first.
  void Stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    lock.unlock();
    thread_.join();
  }

 private:
  void Run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || (!frozen_ && !queue_.empty()); });
      if (queue_.empty()) break;
      plugin::Callback<> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
      lock.lock();
    }
    stopped_ = true;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<plugin::Callback<>> queue_;
  bool frozen_ = false;
  bool stopping_ = false;
  bool stopped_ = false;
  std::thread thread_{[this] { Run(); }};
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_WORK_THREAD_H_
