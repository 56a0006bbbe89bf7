// Ranks as threads, for tests.

#ifndef CORE_SESSION_GROUP_TESTS_RANKS_H_
#define CORE_SESSION_GROUP_TESTS_RANKS_H_

#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/testing.h"
#include "core/base/wait_hook.h"
#include "core/comm/test_cluster.h"
#include "core/session/group.h"

namespace weft::testing {

using comm::Get;
using comm::IsPattern;
using comm::Pattern;

// With timeouts that suit a loaded machine, and that turn a hang into a failure.
inline GroupOptions Patient(std::vector<std::string> transports = {}) {
  return {.transports = std::move(transports),
          .connect_timeout = kPatience,
          .peer_timeout = kPatience,
          .timeout = kPatience};
}

// Runs `body` on `count` threads at once.
inline void OnThreads(int count, absl::FunctionRef<void(int)> body) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

// While it lives, every wait of this thread is interrupted, as by Ctrl-C under Python.
class Interruption {
 public:
  Interruption() {
    static auto* const hook = new Hook;  // Other threads' waits may outlast this object.
    SetWaitHook(hook);
    interrupted_ = true;
  }
  ~Interruption() {
    interrupted_ = false;
    SetWaitHook(nullptr);
  }

 private:
  struct Hook final : WaitHook {
    void* Suspend() override { return nullptr; }
    void Resume(void* /*token*/) override {}
    bool IsInterrupted(bool /*holds_lock*/) override { return interrupted_; }
  };

  static inline thread_local bool interrupted_ = false;
};

}  // namespace weft::testing

#endif  // CORE_SESSION_GROUP_TESTS_RANKS_H_
