#include "plugins/gdr/loop.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <utility>

#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {
namespace {

using Clock = std::chrono::steady_clock;

// How long the thread goes on polling after the last of the traffic.
constexpr std::chrono::microseconds kSpin(200);
// Reading descriptors takes system calls, which polling does not.
constexpr std::chrono::milliseconds kDescriptorInterval(1);

}  // namespace

Loop::~Loop() {
  Stop();
  if (wake_ >= 0) close(wake_);
  if (timer_ >= 0) close(timer_);
}

Status Loop::Start(Driver& driver, const std::vector<int>& descriptors, bool keep_polling) {
  driver_ = &driver;
  keep_polling_ = keep_polling;
  wake_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (wake_ < 0) return SystemError("make an eventfd");
  timer_ = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (timer_ < 0) return SystemError("make a timer");
  descriptors_ = descriptors;
  descriptors_.insert(descriptors_.end(), {wake_, timer_});
  thread_ = std::thread(&Loop::Serve, this);
  pthread_setname_np(thread_.native_handle(), "weft-gdr");
  return {};
}

void Loop::Stop() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    eventfd_write(wake_, 1);
  }
  thread_.join();
}

// A task may lead another thread to destroy the loop, so nothing is touched after the last unlock.
void Loop::Run(Callback<> task) {
  std::unique_lock lock(mutex_);
  // In each of these cases the thread is awake, or about to be woken.
  if (!asleep_ || caller_inside_ || !tasks_.empty()) return tasks_.push_back(std::move(task));
  caller_inside_ = true;
  lock.unlock();
  task();
  lock.lock();
  caller_inside_ = false;
  // What was added meanwhile is left to the thread, so that no caller is kept for long.
  if (!tasks_.empty()) eventfd_write(wake_, 1);
  caller_left_.notify_one();
}

void Loop::RequestTick(std::chrono::milliseconds delay) {
  if (std::exchange(tick_requested_, true)) return;
  const itimerspec when = {.it_value = {delay.count() / 1000, delay.count() % 1000 * 1'000'000}};
  timerfd_settime(timer_, 0, &when, nullptr);
}

void Loop::Serve() {
  Clock::time_point sleep_at;
  Clock::time_point read_at;
  while (true) {
    const bool ran = RunTasks();
    const bool worked = driver_->Poll() || ran;
    const Clock::time_point now = Clock::now();
    if (now >= read_at) {
      ReadDescriptors();
      read_at = now + kDescriptorInterval;
    }
    if (worked) {
      sleep_at = now + kSpin;
      continue;
    }
    if (const std::lock_guard lock(mutex_); stopping_ && tasks_.empty()) return;
    if (keep_polling_ || now < sleep_at) {
      std::this_thread::yield();
      continue;
    }
    // What completed before the arming raises no event.
    driver_->Arm();
    if (!driver_->Poll()) Sleep();
    read_at = {};
  }
}

bool Loop::RunTasks() {
  std::unique_lock lock(mutex_);
  std::vector<Callback<>> tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (Callback<>& task : tasks) task();
  return !tasks.empty();
}

void Loop::Sleep() {
  std::vector<pollfd> watched;
  watched.reserve(descriptors_.size());
  for (const int descriptor : descriptors_) watched.push_back({descriptor, POLLIN});
  std::unique_lock lock(mutex_);
  if (!tasks_.empty() || stopping_) return;
  asleep_ = true;
  lock.unlock();
  poll(watched.data(), watched.size(), -1);
  lock.lock();
  asleep_ = false;
  caller_left_.wait(lock, [this] { return !caller_inside_; });
}

void Loop::ReadDescriptors() {
  eventfd_t count = 0;
  eventfd_read(wake_, &count);
  driver_->ReadDescriptors();
  if (tick_requested_ && read(timer_, &count, sizeof count) > 0) {
    tick_requested_ = false;
    driver_->Tick();
  }
}

}  // namespace weft::plugin::gdr
