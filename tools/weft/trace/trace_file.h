// --trace FILE.
//
//   WEFT_ASSIGN_OR_RETURN(const TraceFile trace, TraceFile::Open(arguments));
//   ...
//   {
//     const auto recording = trace.Record(cluster);
//     ...
//   }
//   return trace.status();

#ifndef TOOLS_WEFT_TRACE_TRACE_FILE_H_
#define TOOLS_WEFT_TRACE_TRACE_FILE_H_

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "core/tensorweft.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// Does nothing if the command line has no --trace.
class TraceFile {
 public:
  // Checks that the file can be written, and that it is none of the command's other files. It
  // leaves what is there alone. Every error is InvalidArgument.
  static absl::StatusOr<TraceFile> Open(const Arguments& arguments);

  // Traces the cluster until the result is destroyed or the command is interrupted, and then writes
  // the file. Warnings say what it lacks. Call it once.
  [[nodiscard]] std::shared_ptr<void> Record(const Cluster& cluster) const;

  // Whether the writing failed. It is apart so that the work's own results are saved first.
  absl::Status status() const;

 private:
  struct State;
  explicit TraceFile(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;  // Null without --trace.
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_TRACE_TRACE_FILE_H_
