#ifndef TOOLS_WEFT_STATUS_STATUS_H_
#define TOOLS_WEFT_STATUS_STATUS_H_

#include "absl/status/status.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// `weft status`. Prints what it has learnt, and then fails if any worker gave no answer.
absl::Status ShowStatus(const Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_STATUS_STATUS_H_
