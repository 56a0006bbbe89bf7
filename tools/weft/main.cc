// The `weft` command. See docs/command.md.

#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/match.h"
#include "core/tensorweft.h"
#include "tools/weft/arguments.h"
#include "tools/weft/bench.h"
#include "tools/weft/commands.h"
#include "tools/weft/conformance.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

int ExitStatus(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kUnimplemented:
      return 2;
    default:
      return 1;
  }
}

// `bazel run` starts a program among its runfiles, but paths are meant from where the user stood. A
// script that Bazel ran may pass the variable on after it has changed folder, and then that stands.
absl::Status ReturnToUsersFolder() {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  std::string current(PATH_MAX, '\0');
  if (folder == nullptr || getcwd(current.data(), current.size()) == nullptr ||
      !absl::StrContains(current, ".runfiles/") || chdir(folder) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot enter ", folder));
}

absl::Status Main(const std::vector<std::string_view>& words) {
  WEFT_RETURN_IF_ERROR(ReturnToUsersFolder());
  WEFT_ASSIGN_OR_RETURN(const Arguments arguments, ParseArguments(words));
  WEFT_ASSIGN_OR_RETURN(const std::string text, Execute(arguments));
  YieldToInterrupt();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write to standard output");
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  if (const auto status = weft::cli::ServeConformanceSide()) return *status;
  // A launcher forks, so it must have no thread, and it passes signals on by itself.
  const std::string_view command = argc > 1 ? argv[1] : "";
  const bool launches = command == "launch" || (command == "bench" && !weft::cli::IsRank());
  if (!launches) weft::cli::HandleInterrupts();
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then an error like a full disk.
  // gRPC logs routine events, which would be mixed with the command's one message.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  absl::InitializeLog();
  const absl::Status status = weft::cli::Main({argv + 1, argv + argc});
  weft::cli::YieldToInterrupt();
  // A rank that only echoes the status of another has no message.
  if (!status.message().empty()) {
    std::fprintf(stderr, "error: %s\n", weft::cli::Printable(status.message()).c_str());
  }
  return weft::cli::ExitStatus(status);
}
