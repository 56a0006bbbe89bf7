#include "plugins/cuda/device/poller.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>

namespace weft::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// It spins for this long after something has happened. Then it naps for an eighth of the time that
// it has waited, so that long work costs little CPU and is noticed little later.
constexpr Clock::duration kSpin = std::chrono::microseconds(200);
constexpr Clock::duration kLongestNap = std::chrono::milliseconds(1);

}  // namespace

Poller::Poller(Context& context) : context_(context), thread_([this] { Run(); }) {}

Poller::~Poller() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Poller::WhenReached(const Mark& mark, Device::Done done) {
  // Once the lock is released, `done` may run and drop the last reference to the device.
  const std::lock_guard lock(mutex_);
  arrivals_.push_back({mark, std::move(done)});
  wake_.notify_one();
}

void Poller::Run() {
  pthread_setname_np(pthread_self(), "weft-cuda-poll");
  const CurrentDevice current(context_.api(), context_.index());
  Clock::time_point last_event = Clock::now();
  while (true) {
    const Clock::duration waited = Clock::now() - last_event;
    if (waited < kSpin) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    if (waits_.empty()) {
      wake_.wait(lock, [&] { return is_stopping_ || !arrivals_.empty(); });
      if (arrivals_.empty()) return;
    } else if (waited >= kSpin) {
      wake_.wait_for(lock, std::min(waited / 8, kLongestNap), [&] { return !arrivals_.empty(); });
    }
    std::vector<Wait> arrivals = std::exchange(arrivals_, {});
    lock.unlock();

    for (Wait& wait : arrivals) {
      const Mark mark = wait.mark;
      waits_[mark.stream].emplace(mark.number, std::move(wait));
    }
    if (Poll() || !arrivals.empty()) last_event = Clock::now();
  }
}

bool Poller::Poll() {
  bool any_ended = false;
  for (auto& [stream, queue] : waits_) {
    while (!queue.empty() && IsReached(queue.begin()->second.mark)) {
      queue.extract(queue.begin()).mapped().done(context_.status());
      any_ended = true;
    }
  }
  std::erase_if(waits_, [](const auto& entry) { return entry.second.empty(); });
  return any_ended;
}

// It asks even if the device has failed: a copy may still be using its caller's memory.
bool Poller::IsReached(const Mark& mark) {
  if (mark.event == nullptr) return true;
  const cudaError_t state = context_.api().cudaEventQuery(mark.event);
  if (state == cudaErrorNotReady) return false;
  context_.Check(state, "the GPU's work").IgnoreError();  // It sticks.
  return true;
}

}  // namespace weft::cuda
