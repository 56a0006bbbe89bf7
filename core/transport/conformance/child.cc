#include "core/transport/conformance/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/transport/conformance/messages.h"
#include "core/transport/conformance/referee.h"
#include "core/transport/conformance/side_process.h"

namespace weft::conformance {
namespace {

// A process that is stuck in a driver may outlast even SIGKILL.
constexpr absl::Duration kTimeToDie = absl::Seconds(10);

// Of several with one name, the last wins.
std::vector<std::string> Environment(const std::vector<std::string>& variables) {
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
  for (const std::string& variable : variables) {
    const std::string prefix = variable.substr(0, variable.find('=') + 1);
    std::erase_if(all, [&](const std::string& entry) { return entry.starts_with(prefix); });
    all.push_back(variable);
  }
  return all;
}

std::vector<char*> Pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

// Waits for the process to end. The result's `si_pid` is 0 if it has not, and -1 if something else
// has reaped it.
siginfo_t AwaitExit(pid_t pid, absl::Duration limit, int flags) {
  const absl::Time deadline = SteadyNow() + limit;
  while (true) {
    siginfo_t info = {};
    if (waitid(P_PID, pid, &info, WEXITED | WNOHANG | flags) != 0) info.si_pid = -1;
    if (info.si_pid != 0 || SteadyNow() >= deadline) return info;
    absl::SleepFor(absl::Milliseconds(2));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Child>> Child::Spawn(const std::vector<std::string>& command,
                                                    const std::vector<std::string>& variables,
                                                    int other_side_socket) {
  WEFT_ASSIGN_OR_RETURN(auto sockets, MakeSocketPair());
  // Out of the way of the numbers that they are about to get.
  const UniqueFd to_parent(fcntl(sockets.second.get(), F_DUPFD_CLOEXEC, 10));
  const UniqueFd to_other_side(fcntl(other_side_socket, F_DUPFD_CLOEXEC, 10));
  if (!to_parent.is_open() || !to_other_side.is_open()) {
    return absl::ErrnoToStatus(errno, "cannot copy a socket");
  }

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, to_parent.get(), side_protocol::kParentSocket);
  posix_spawn_file_actions_adddup2(&actions, to_other_side.get(), side_protocol::kOtherSideSocket);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error = posix_spawn(&pid, command[0].c_str(), &actions, &attributes,
                                Pointers(command).data(), Pointers(Environment(variables)).data());
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot run ", command[0]));
  return std::unique_ptr<Child>(new Child(pid, std::move(sockets.first)));
}

Child::~Child() {
  // Until the child is reaped, its number is no other process's.
  if (AwaitExit(pid_, absl::ZeroDuration(), WNOWAIT).si_pid < 0) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  AwaitExit(pid_, kTimeToDie, 0);
}

std::optional<std::string> Child::Finish(absl::Duration limit) {
  socket_ = UniqueFd();
  const siginfo_t info = AwaitExit(pid_, limit, WNOWAIT);
  if (info.si_pid == 0) return absl::StrCat("did not exit within ", absl::FormatDuration(limit));
  if (info.si_pid < 0) return std::nullopt;
  if (info.si_code != CLD_EXITED) {
    return absl::StrCat("crashed with signal ", info.si_status, " (", strsignal(info.si_status),
                        ")");
  }
  if (info.si_status == 0) return std::nullopt;
  return absl::StrCat("exited with status ", info.si_status);
}

}  // namespace weft::conformance
