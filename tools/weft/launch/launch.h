// `weft launch`: starts the ranks of a Group on this machine, and sees that they end together.

#ifndef TOOLS_WEFT_LAUNCH_LAUNCH_H_
#define TOOLS_WEFT_LAUNCH_LAUNCH_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace weft::cli {

// Runs `count` copies of `command`, and returns when they and all that they started have gone. The
// error names the ranks that failed. A signal that ends them ends this process too.
//
// It returns in a fork, whose exit the first process copies. Call it before any thread is started.
absl::Status Launch(int count, const std::vector<std::string>& command);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_LAUNCH_LAUNCH_H_
