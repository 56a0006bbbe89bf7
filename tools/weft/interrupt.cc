#include "tools/weft/interrupt.h"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"

namespace weft::cli {
namespace {

// What has not ended by then is left to the kernel, and to the workers' own watch on their parent.
constexpr absl::Duration kGrace = absl::Seconds(1);
constexpr absl::Duration kSafePointGrace = absl::Minutes(1);
// Signals this close are one: `timeout` sends its signal to the process, and again to its group.
constexpr absl::Duration kEcho = absl::Milliseconds(200);

struct State {
  Cancellation interrupted;
  std::atomic<bool> needs_cleanup = false;
  std::atomic<const char*> doing = nullptr;  // Within RunToSafePoint.
};

State& GetState() {
  static auto* const state = new State;
  return *state;
}

bool IsChild(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void AwaitSafePoint(const sigset_t& signals) {
  const absl::Time start = absl::Now();
  const timespec tick = absl::ToTimespec(absl::Milliseconds(5));
  while (GetState().doing != nullptr && absl::Now() - start < kSafePointGrace) {
    if (sigtimedwait(&signals, nullptr, &tick) > 0 && absl::Now() - start > kEcho) return;
  }
}

void AwaitInterrupt(sigset_t signals) {
  int signal = 0;
  sigwait(&signals, &signal);
  if (const char* doing = GetState().doing) {
    // Not through stdio, whose lock the other thread may hold.
    dprintf(STDERR_FILENO, "%s%s; interrupt again to stop at once\n",
            isatty(STDERR_FILENO) != 0 ? "\n" : "", doing);
  }
  GetState().interrupted.Cancel();
  AwaitSafePoint(signals);
  const absl::Time deadline = absl::Now() + kGrace;
  // The workers are the only children. The Cluster cannot be asked to stop them, as it may still be
  // starting them.
  while ((!ReapChildren() || GetState().needs_cleanup) && absl::Now() < deadline) {
    KillChildren();
    absl::SleepFor(absl::Milliseconds(5));
  }
  if (signal == SIGTERM) {
    // Service managers count death by their signal as a clean stop, but no exit status.
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    raise(SIGTERM);
  }
  _exit(128 + signal);
}

}  // namespace

void KillChildren() {
  DIR* processes = opendir("/proc");
  if (processes == nullptr) return;
  while (const dirent* entry = readdir(processes)) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry->d_name, &pid) && IsChild(pid)) kill(pid, SIGKILL);
  }
  closedir(processes);
}

bool ReapChildren() {
  pid_t reaped = 0;
  do {
    reaped = waitpid(-1, nullptr, WNOHANG);
  } while (reaped > 0);
  return reaped < 0;
}

void HandleInterrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(AwaitInterrupt, signals).detach();
}

absl::Status RunWithCleanup(absl::FunctionRef<absl::Status(const Cancellation&)> work) {
  State& state = GetState();
  state.needs_cleanup = true;
  absl::Status status = state.interrupted.reason();
  if (status.ok()) status = work(state.interrupted);
  state.needs_cleanup = false;
  return status;
}

absl::Status RunToSafePoint(const char* doing,
                            absl::FunctionRef<absl::Status(const Cancellation&)> work) {
  GetState().doing = doing;
  absl::Status status = RunWithCleanup(work);
  GetState().doing = nullptr;
  return status;
}

void YieldToInterrupt() {
  while (GetState().interrupted.is_cancelled()) pause();
}

}  // namespace weft::cli
