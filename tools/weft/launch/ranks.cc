#include "tools/weft/launch/ranks.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tools/weft/interrupt.h"

namespace weft::cli {
namespace {

// A process that is stuck in a driver, or is another user's, may outlast SIGKILL.
constexpr absl::Duration kTimeToDie = absl::Seconds(10);

// Returns only if it fails, with errno set.
void BecomeRank(int rank, pid_t parent, std::vector<std::string> command) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGXFSZ}) std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (rank > 0 && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0) return;
  for (const char* name : {"RANK", "LOCAL_RANK"}) setenv(name, absl::StrCat(rank).c_str(), 1);

  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
}

std::string DescribeEnd(int status) {
  if (WIFEXITED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  return absl::StrCat("was ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)),
                      ")");
}

}  // namespace

// Orphans come to this process, so none escapes by leaving its rank's group.
Ranks::Ranks() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

absl::Status Ranks::Start(const std::vector<std::string>& command) {
  // A successful exec closes the pipe, and a failed one sends its errno.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const pid_t parent = getpid();
  const pid_t pid = fork();
  int error = errno;
  if (pid == 0) {
    BecomeRank(static_cast<int>(pids_.size()), parent, command);
    error = errno;
    _exit(write(ends[1], &error, sizeof(error)) > 0 ? 127 : 126);
  }
  close(ends[1]);
  const bool failed = TEMP_FAILURE_RETRY(read(ends[0], &error, sizeof(error))) > 0;
  close(ends[0]);
  if (pid < 0) return absl::ErrnoToStatus(error, "cannot start a process");
  pids_.push_back(pid);
  if (!failed) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot run ", command[0], ": ", std::strerror(error)));
}

void Ranks::Reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto rank = std::ranges::find(pids_, pid);
    if (rank == pids_.end()) continue;
    *rank = 0;
    if (status == 0) continue;
    failures_.push_back(absl::StrCat("rank ", rank - pids_.begin(), " ", DescribeEnd(status)));
  }
}

int Ranks::running() const { return std::ssize(pids_) - std::ranges::count(pids_, 0); }

void Ranks::Signal(int signal) const {
  for (const pid_t pid : pids_) {
    if (pid != 0) kill(-pid, signal);
  }
}

void Ranks::KillAll() {
  Signal(SIGKILL);
  pids_.clear();
  const absl::Time deadline = absl::Now() + kTimeToDie;
  while (!ReapChildren() && absl::Now() < deadline) {
    KillChildren();
    absl::SleepFor(absl::Milliseconds(5));
  }
}

}  // namespace weft::cli
