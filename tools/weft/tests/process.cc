#include "tools/weft/tests/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <set>
#include <sstream>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"

namespace weft::testing {
namespace {

Words Split(std::string_view text, char separator) {
  return absl::StrSplit(text, separator, absl::SkipEmpty());
}

std::vector<char*> NullTerminated(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

Words EnvironmentWith(Words overrides) {
  std::set<std::string> names;
  for (const std::string& entry : overrides) names.insert(entry.substr(0, entry.find('=')));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!names.contains(text.substr(0, text.find('=')))) overrides.push_back(text);
  }
  return overrides;
}

// This and the next run between fork and exec, so they may not allocate.
bool WriteSetting(const char* path, std::string_view text) {
  const int fd = open(path, O_WRONLY | O_CLOEXEC);
  return fd >= 0 && write(fd, text.data(), text.size()) == std::ssize(text);
}

bool MountPrivateShm(const std::string& options, std::string_view uid_map,
                     std::string_view gid_map) {
  return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
         WriteSetting("/proc/self/setgroups", "deny") &&
         WriteSetting("/proc/self/uid_map", uid_map) &&
         WriteSetting("/proc/self/gid_map", gid_map) &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("tmpfs", "/dev/shm", "tmpfs", 0, options.c_str()) == 0;
}

// A number from /proc/PID/stat, counted as proc(5) does. 0 if the process has gone.
int64_t StatField(pid_t pid, size_t field) {
  const std::string stat = Contents(absl::StrCat("/proc/", pid, "/stat"));
  const Words fields = Split(stat.substr(stat.rfind(')') + 1), ' ');
  int64_t number = 0;
  return fields.size() > field - 3 && absl::SimpleAtoi(fields[field - 3], &number) ? number : 0;
}

::testing::AssertionResult Describe(bool good, const Outcome& outcome) {
  return ::testing::AssertionResult(good)
         << "exit status " << outcome.status << "\nstdout: " << outcome.out
         << "\nstderr: " << outcome.err;
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string DataPath(std::string_view relative) {
  std::string folder(PATH_MAX, '\0');
  CHECK(getcwd(folder.data(), folder.size()) != nullptr);
  folder.resize(folder.find('\0'));
  return absl::StrCat(folder, "/", relative);
}

::testing::AssertionResult Succeeded(const Outcome& outcome) {
  return Describe(outcome.status == 0 && outcome.err.empty(), outcome);
}

::testing::AssertionResult Failed(const Outcome& outcome, int status,
                                  std::initializer_list<std::string_view> words) {
  const auto is_said = [&](std::string_view word) { return absl::StrContains(outcome.err, word); };
  return Describe(
      outcome.status == status && outcome.out.empty() && outcome.err.starts_with("error: ") &&
          outcome.err.find('\n') == outcome.err.size() - 1 && std::ranges::all_of(words, is_said),
      outcome);
}

Process::Process(const Words& arguments, const ProcessOptions& options) {
  CHECK_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  Words command = Words{DataPath("tools/weft/weft")} + arguments;
  Words environment = EnvironmentWith(options.environment);
  const std::vector<char*> argv = NullTerminated(command);
  const std::vector<char*> envp = NullTerminated(environment);
  const std::string out = streams_ / "out";
  const std::string err = options.terminal.empty() ? streams_ / "err" : options.terminal;
  const std::string uid_map = absl::StrCat(getuid(), " ", getuid(), " 1");
  const std::string gid_map = absl::StrCat(getgid(), " ", getgid(), " 1");

  pid_ = fork();
  CHECK_GE(pid_, 0);
  if (pid_ > 0) return;
  setsid();
  dup2(open(out.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(open(err.c_str(), O_CREAT | O_WRONLY | O_NOCTTY | O_CLOEXEC, 0600), STDERR_FILENO);
  if (!options.private_shm.empty() && !MountPrivateShm(options.private_shm, uid_map, gid_map)) {
    _exit(kNamespacesNotAllowed);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (options.folder.empty() || chdir(options.folder.c_str()) == 0) {
    execve(argv[0], argv.data(), envp.data());
  }
  _exit(127);
}

Process::~Process() {
  if (status_ != Outcome::kStillRunning) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Outcome Process::Wait(absl::Duration patience) {
  const absl::Time deadline = absl::Now() + patience;
  while (status_ == Outcome::kStillRunning && absl::Now() < deadline) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    } else {
      absl::SleepFor(absl::Milliseconds(2));
    }
  }
  return {status_, Contents(streams_ / "out"), Contents(streams_ / "err")};
}

WorkerProcess::WorkerProcess(const Words& flags)
    : Process(Words{"worker", "--listen", "127.0.0.1:0", "--threads", "1"} + flags) {
  constexpr std::string_view kReady = "listening on ";
  std::string output;
  CHECK(Eventually([&] {
    output = output_so_far();
    return absl::StrContains(output, kReady) && output.ends_with('\n');
  })) << output
      << Wait().err;
  address_ = absl::StripSuffix(output.substr(output.find(kReady) + kReady.size()), "\n");
}

HeldPort::HeldPort(bool listening) : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  CHECK_EQ(bind(fd_, reinterpret_cast<sockaddr*>(&address), size), 0);
  CHECK_EQ(getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &size), 0);
  if (listening) CHECK_EQ(listen(fd_, 16), 0);
  address_ = absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
}

HeldPort::~HeldPort() { close(fd_); }

bool HeldPort::was_dialled() const {
  pollfd waiting = {.fd = fd_, .events = POLLIN};
  return poll(&waiting, 1, 0) == 1 && (waiting.revents & POLLIN) != 0;
}

std::vector<pid_t> ChildrenOf(pid_t parent) {
  std::vector<pid_t> children;
  for (const std::string& entry : ListFolder("/proc")) {
    if (pid_t pid = 0; absl::SimpleAtoi(entry, &pid) && StatField(pid, 4) == parent) {
      children.push_back(pid);
    }
  }
  std::ranges::sort(children);
  return children;
}

absl::Duration CpuTime(pid_t pid) {
  return absl::Seconds(StatField(pid, 14) + StatField(pid, 15)) / sysconf(_SC_CLK_TCK);
}

int CountDescriptors(pid_t pid) {
  return static_cast<int>(ListFolder(absl::StrCat("/proc/", pid, "/fd")).size());
}

Words NamedResources(pid_t pid) {
  const std::string proc = absl::StrCat("/proc/", pid, "/");
  Words paths;
  for (const std::string& line : Split(Contents(proc + "maps"), '\n')) {
    const size_t path = line.find(" /");
    if (absl::StrContains(line, " rw-s ") && path != std::string::npos &&
        !line.ends_with("(deleted)")) {
      paths.push_back(line.substr(path + 1));
    }
  }
  std::set<std::string> open_files;
  for (const std::string& fd : ListFolder(proc + "fd")) {
    std::string target(PATH_MAX, '\0');
    const ssize_t size = readlink(absl::StrCat(proc, "fd/", fd).c_str(), target.data(), PATH_MAX);
    if (size > 0) open_files.insert(target.substr(0, size));
  }
  for (const std::string& line : Split(Contents(proc + "net/unix"), '\n')) {
    const Words fields = Split(line, ' ');  // The last two are the inode and the name.
    if (fields.size() == 8 && !fields[7].starts_with('@') &&
        open_files.contains("socket:[" + fields[6] + "]")) {
      paths.push_back(fields[7]);
    }
  }
  return paths;
}

}  // namespace weft::testing
