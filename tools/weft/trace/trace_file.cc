#include "tools/weft/trace/trace_file.h"

#include <cstdio>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "core/session/tracing/tracer.h"
#include "core/tensor/io/atomic_file.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/text.h"
#include "tools/weft/trace/trace_json.h"

namespace weft::cli {
namespace {

using internal::AtomicFile;

// Empty if `path` is, or cannot be resolved. It need not exist.
std::filesystem::path Resolved(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

absl::Status CheckIsSpare(const Arguments& arguments) {
  std::vector<std::pair<const char*, std::string>> others = {
      {"the model", arguments.model},
      {"--output", arguments.output},
      {"--data", arguments.data},
      {"--validation", arguments.validation},
      {"--checkpoint", arguments.checkpoint}};
  for (const std::string& input : arguments.inputs) {
    others.emplace_back("an --input", input);
    others.emplace_back("an --input", input.substr(input.find('=') + 1));
  }
  const std::filesystem::path trace = Resolved(arguments.trace);
  for (const auto& [role, path] : others) {
    if (path.empty() || trace.empty() || Resolved(path) != trace) continue;
    return InvalidArgument("--trace ", arguments.trace, " is also ", role,
                           "; give the trace a file of its own");
  }
  return absl::OkStatus();
}

absl::Status Write(const std::string& path, const tracing::Timeline& timeline) {
  WEFT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
  WEFT_RETURN_IF_ERROR(
      WriteTraceJson(timeline, [&](std::string_view piece) { return file->Append(piece); }));
  return file->Commit();
}

void Warn(std::string_view text) { std::fprintf(stderr, "warning: %s\n", Printable(text).c_str()); }

}  // namespace

struct TraceFile::State {
  // An interrupt that comes meanwhile waits here, and so lets the file be finished.
  void Finish() {
    std::call_once(finished, [this] {
      const tracing::Timeline timeline = tracer->Finish();
      tracer.reset();
      status = Write(path, timeline);
      if (!status.ok()) {
        // The command may end with an error of its own, and never ask.
        return Warn(absl::StrCat("the trace is lost: ", status.message()));
      }
      for (const std::string& omission : timeline.omissions) Warn(omission);
    });
  }

  std::string path;
  std::optional<tracing::Tracer> tracer;
  std::once_flag finished;
  absl::Status status;
};

absl::StatusOr<TraceFile> TraceFile::Open(const Arguments& arguments) {
  if (arguments.trace.empty()) return TraceFile(nullptr);
  WEFT_RETURN_IF_ERROR(CheckIsSpare(arguments));
  if (const auto trial = AtomicFile::Create(arguments.trace); !trial.ok()) {
    return InvalidArgument("--trace: ", trial.status().message());
  }
  auto state = std::make_shared<State>();
  state->path = arguments.trace;
  return TraceFile(std::move(state));
}

std::shared_ptr<void> TraceFile::Record(const Cluster& cluster) const {
  if (state_ == nullptr) return nullptr;
  state_->tracer.emplace(cluster);
  // The callback runs before the interrupt ends the workers.
  RunWithCleanup([&](const Cancellation& interrupted) {
    interrupted.OnCancel([state = state_](const absl::Status&) { state->Finish(); });
    return absl::OkStatus();
  }).IgnoreError();
  return {state_.get(), [state = state_](void*) { state->Finish(); }};
}

absl::Status TraceFile::status() const {
  if (state_ == nullptr || state_->status.ok()) return absl::OkStatus();
  // Whatever went wrong, the command line did not.
  return absl::DataLossError(
      absl::StrCat("the work is done, but ", state_->path, " was not written"));
}

}  // namespace weft::cli
