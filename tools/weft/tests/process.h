// Runs the `weft` command for tests, and looks at what processes hold.

#ifndef TOOLS_WEFT_TESTS_PROCESS_H_
#define TOOLS_WEFT_TESTS_PROCESS_H_

#include <gtest/gtest.h>
#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/base/test_files.h"
#include "core/base/testing.h"

namespace weft::testing {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// The absolute path of a file among the test's data.
std::string DataPath(std::string_view relative);

struct Outcome {
  // The exit status, or minus the signal that ended it, or kStillRunning.
  int status = 0;
  std::string out;
  std::string err;

  static constexpr int kStillRunning = -1000;
};

// Succeeds for exit status 0 with nothing on standard error.
::testing::AssertionResult Succeeded(const Outcome& outcome);
// Succeeds for that exit status with no output but one line of error that holds each of `words`.
::testing::AssertionResult Failed(const Outcome& outcome, int status,
                                  std::initializer_list<std::string_view> words);

struct ProcessOptions {
  Words environment;   // "NAME=VALUE", which override the test's own.
  std::string folder;  // Empty: the test's own.
  // Mount options for a /dev/shm in a private mount namespace. Empty: the machine's /dev/shm.
  std::string private_shm;
  std::string terminal;  // The device for standard error. Empty: a file, for Outcome::err.
};

// `weft` in a session of its own, as under a terminal. It is killed when this object goes, or the
// thread that made it. Processes that it leaves behind become children of the test.
class Process {
 public:
  static constexpr int kNamespacesNotAllowed = 125;  // An exit status.

  explicit Process(const Words& arguments, const ProcessOptions& options = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  std::string output_so_far() const { return Contents(streams_ / "out"); }
  std::string errors_so_far() const { return Contents(streams_ / "err"); }
  Outcome Wait(absl::Duration patience = kPatience);

 private:
  TempFolder streams_;
  pid_t pid_ = -1;
  int status_ = Outcome::kStillRunning;
};

inline Outcome Weft(const Words& arguments, const ProcessOptions& options = {}) {
  return Process(arguments, options).Wait();
}

// `weft worker` on loopback, which is listening once this is constructed.
class WorkerProcess : public Process {
 public:
  explicit WorkerProcess(const Words& flags = {});
  const std::string& address() const { return address_; }

 private:
  std::string address_;
};

// A loopback port that is the test's for as long as this lives. Nothing there ever answers.
class HeldPort {
 public:
  // Unless it is `listening`, it refuses connections.
  explicit HeldPort(bool listening);
  ~HeldPort();
  HeldPort(const HeldPort&) = delete;
  HeldPort& operator=(const HeldPort&) = delete;

  const std::string& address() const { return address_; }
  bool was_dialled() const;

 private:
  int fd_;
  std::string address_;
};

// In order of process id. Dead ones that have not been reaped count.
std::vector<pid_t> ChildrenOf(pid_t parent);
absl::Duration CpuTime(pid_t pid);
int CountDescriptors(pid_t pid);
// Files that would outlast the process: its named shared memory and Unix sockets.
Words NamedResources(pid_t pid);

}  // namespace weft::testing

#endif  // TOOLS_WEFT_TESTS_PROCESS_H_
