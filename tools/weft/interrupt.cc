#include "tools/weft/interrupt.h"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"

namespace weft::cli {
namespace {

// What has not ended by then is left to the kernel, and to the workers' own watch on their parent.
constexpr absl::Duration kGrace = absl::Seconds(1);
constexpr absl::Duration kSafePointGrace = absl::Minutes(1);
// Signals this close are one: `timeout` sends its signal to the process, and again to its group.
constexpr absl::Duration kEcho = absl::Milliseconds(200);
constexpr char kHowToStop[] = "; interrupt again to stop at once";

struct State {
  Cancellation interrupted;
  std::atomic<bool> callbacks_ended = false;  // Those of `interrupted`.
  std::atomic<int> cleanups = 0;              // Calls of RunWithCleanup under way.
  std::atomic<const char*> doing = nullptr;   // Within RunToSafePoint.

  std::mutex mutex;
  std::function<Future<>()> drain;
  absl::Duration drain_limit;
};

State& GetState() {
  static auto* const state = new State;
  return *state;
}

bool IsChild(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

// Returns whether to go on waiting: false once `limit` has passed since `start`, or a second
// interrupt has come.
bool WaitAMoment(const sigset_t& signals, absl::Time start, absl::Duration limit) {
  const timespec tick = absl::ToTimespec(absl::Milliseconds(5));
  const bool is_interrupted = sigtimedwait(&signals, nullptr, &tick) > 0;
  const absl::Duration waited = absl::Now() - start;
  return waited < limit && !(is_interrupted && waited > kEcho);
}

// Not through stdio, whose lock another thread may hold.
void Say(const char* text, const char* advice = "") {
  dprintf(STDERR_FILENO, "%s%s%s\n", isatty(STDERR_FILENO) != 0 ? "\n" : "", text, advice);
}

void Drain(const sigset_t& signals) {
  State& state = GetState();
  std::unique_lock lock(state.mutex);
  const std::function<Future<>()> drain = state.drain;
  const absl::Duration limit = state.drain_limit;
  lock.unlock();
  if (drain == nullptr || limit <= absl::ZeroDuration()) return;
  const absl::Time start = absl::Now();
  const Future<> drained = drain();
  if (drained.is_ready()) return;
  Say("finishing the steps in flight", kHowToStop);
  while (!drained.is_ready() && WaitAMoment(signals, start, limit)) {
  }
  if (drained.is_ready()) return;
  Say("warning: stopping before the clients have finished",
      absl::Now() - start >= limit ? "; see --drain" : "");
}

void AwaitInterrupt(sigset_t signals) {
  // The same interrupt may have ended whatever reads standard error.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);

  int signal = 0;
  sigwait(&signals, &signal);
  if (const char* doing = GetState().doing) Say(doing, kHowToStop);
  // A callback may be slow, as the one that writes a trace is, and this thread must go on
  // listening.
  std::thread([] {
    GetState().interrupted.Cancel();
    GetState().callbacks_ended = true;
  }).detach();
  const absl::Time start = absl::Now();
  bool is_patient = true;
  while (is_patient && (!GetState().callbacks_ended || GetState().doing != nullptr)) {
    is_patient = WaitAMoment(signals, start, kSafePointGrace);
  }
  if (is_patient && signal == SIGTERM) Drain(signals);
  const absl::Time deadline = absl::Now() + kGrace;
  // The workers are the only children. The Cluster cannot be asked to stop them, as it may still be
  // starting them.
  while ((!ReapChildren() || GetState().cleanups > 0) && absl::Now() < deadline) {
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
  ++state.cleanups;
  absl::Status status = state.interrupted.reason();
  if (status.ok()) status = work(state.interrupted);
  --state.cleanups;
  return status;
}

absl::Status RunToSafePoint(const char* doing,
                            absl::FunctionRef<absl::Status(const Cancellation&)> work) {
  GetState().doing = doing;
  absl::Status status = RunWithCleanup(work);
  GetState().doing = nullptr;
  return status;
}

void FinishBeforeTermination(absl::Duration limit, std::function<Future<>()> drain) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  state.drain = std::move(drain);
  state.drain_limit = limit;
}

bool IsInterrupted() { return GetState().interrupted.is_cancelled(); }

void YieldToInterrupt() {
  while (IsInterrupted()) pause();
}

}  // namespace weft::cli
