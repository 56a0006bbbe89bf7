#include "plugins/cuda/device/teardown.h"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace weft::cuda {
namespace {

constexpr std::chrono::seconds kPatience(5);

struct Teardowns {
  void Await(std::unique_lock<std::mutex>& lock) {
    ended.wait_for(lock, kPatience, [this] { return running == 0; });
  }

  std::mutex mutex;
  std::condition_variable ended;
  int running = 0;
  bool is_exiting = false;
  std::vector<Device*> abandoned;  // So that a leak checker can reach them.
};

Teardowns& State() {
  static auto* const state = new Teardowns;
  return *state;
}

void BeforeExit() {
  std::unique_lock lock(State().mutex);
  if (!std::exchange(State().is_exiting, true)) State().Await(lock);
}

}  // namespace

void DeleteInBackground(Device* device) {
  AwaitTeardownsAtExit();  // Libraries start parts of themselves lazily.
  const std::lock_guard lock(State().mutex);
  if (State().is_exiting) return State().abandoned.push_back(device);
  ++State().running;
  std::thread([device] {
    delete device;
    const std::lock_guard lock(State().mutex);
    --State().running;
    State().ended.notify_all();
  }).detach();
}

void AwaitTeardowns() {
  std::unique_lock lock(State().mutex);
  State().Await(lock);
}

// Handlers run in reverse, so the latest registration is the one that counts.
void AwaitTeardownsAtExit() { std::atexit(BeforeExit); }

}  // namespace weft::cuda
