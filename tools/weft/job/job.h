// `weft run` and `weft train` as one of the ranks that a launcher started.

#ifndef TOOLS_WEFT_JOB_JOB_H_
#define TOOLS_WEFT_JOB_JOB_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// Makes this rank a worker until rank 0 is done or gone. Rank 0 also calls `drive`, with the
// workers as its --cluster, and returns what that does.
//
// The other ranks return no text, or an error with the code of rank 0's. Its message is empty if
// another rank on this machine reports it. Exit soon after an error: the ranks wait for rank 0 to.
absl::StatusOr<std::string> RunAsRank(
    const Arguments& arguments,
    absl::FunctionRef<absl::StatusOr<std::string>(const Arguments&)> drive);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_JOB_JOB_H_
