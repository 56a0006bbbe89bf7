#include "tools/weft/launch/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "core/session/access.h"
#include "core/session/launcher/placement.h"
#include "core/tensorweft.h"
#include "tools/weft/launch/port.h"
#include "tools/weft/launch/ranks.h"

namespace weft::cli {
namespace {

// When a rank fails, the others are usually about to fail too, and to say why.
constexpr absl::Duration kTimeToExplain = absl::Seconds(1);
// From a signal that asks the ranks to end, to the one that makes them.
constexpr absl::Duration kTimeToTidy = absl::Milliseconds(1500);

// Tells the supervisor that the first process was killed.
constexpr int kOrphaned = SIGUSR1;

sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, kOrphaned})
    sigaddset(&signals, signal);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {  // As under nohup, it stays ignored.
    std::signal(SIGHUP, SIG_DFL);
    sigaddset(&signals, SIGHUP);
  }
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// As the other commands do: with status 130 for SIGINT, and otherwise by the signal itself.
[[noreturn]] void EndBy(int signal) {
  if (signal != SIGINT) {
    sigset_t all;
    sigfillset(&all);
    std::signal(signal, SIG_DFL);
    raise(signal);
    sigprocmask(SIG_UNBLOCK, &all, nullptr);
  }
  _exit(128 + signal);
}

// The first process only passes on signals.
[[noreturn]] void StandIn(pid_t supervisor, const sigset_t& signals) {
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) kill(supervisor, signal);
  }
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  EndBy(WTERMSIG(status));
}

// Waits until `done`, or the timeout, and returns 0; or until a signal, and returns that.
int Watch(Ranks& ranks, const sigset_t& signals, absl::Duration timeout,
          absl::FunctionRef<bool()> done) {
  const absl::Time deadline = absl::Now() + timeout;
  for (ranks.Reap(); !done() && absl::Now() < deadline; ranks.Reap()) {
    const timespec left =
        absl::ToTimespec(std::clamp(deadline - absl::Now(), absl::ZeroDuration(), absl::Hours(24)));
    const int signal = sigtimedwait(&signals, nullptr, &left);
    if (signal > 0 && signal != SIGCHLD) return signal;
  }
  return 0;
}

absl::Status Supervise(int count, const std::vector<std::string>& command,
                       const sigset_t& signals) {
  WEFT_ASSIGN_OR_RETURN(const ReservedPort port, ReservedPort::OnLoopback());
  for (const char* name : internal::kOuterJobVariables) unsetenv(name);
  setenv("WORLD_SIZE", absl::StrCat(count).c_str(), 1);
  setenv("LOCAL_WORLD_SIZE", absl::StrCat(count).c_str(), 1);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  setenv("MASTER_PORT", absl::StrCat(port.number()).c_str(), 1);
  setenv(internal::kLaunchTokenVariable, internal::MakeToken().c_str(), 1);
  Ranks ranks;
  for (int rank = 0; rank < count; ++rank) WEFT_RETURN_IF_ERROR(ranks.Start(command));

  const auto all_ended = [&] { return ranks.running() == 0; };
  int signal = Watch(ranks, signals, absl::InfiniteDuration(),
                     [&] { return all_ended() || !ranks.failures().empty(); });
  if (signal == 0) signal = Watch(ranks, signals, kTimeToExplain, all_ended);
  std::vector<std::string> report = ranks.failures();
  if (const int rest = ranks.running(); rest > 0 && signal != kOrphaned) {
    report.push_back(absl::StrCat("stopped ", rest, rest == 1 ? " other rank" : " other ranks"));
    ranks.Signal(signal != 0 ? signal : SIGTERM);
    const int second = Watch(ranks, signals, kTimeToTidy, all_ended);
    if (signal == 0) signal = second;
  }
  ranks.KillAll();
  if (signal != 0) EndBy(signal);
  return report.empty() ? absl::OkStatus() : absl::AbortedError(absl::StrJoin(report, "; "));
}

}  // namespace

// No process can tidy up after its own SIGKILL, and a death signal reaches only children. So the
// ranks' parent is a supervisor, outside the first process's group, that outlives it by a moment.
absl::Status Launch(int count, const std::vector<std::string>& command) {
  const sigset_t signals = BlockSignals();
  const pid_t first = getpid();
  const pid_t supervisor = fork();
  if (supervisor < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  if (supervisor > 0) StandIn(supervisor, signals);

  // With no controlling terminal, job control cannot stop a rank that reads from or writes to it.
  setsid();
  prctl(PR_SET_PDEATHSIG, kOrphaned);
  if (getppid() != first) _exit(1);
  return Supervise(count, command, signals);
}

}  // namespace weft::cli
