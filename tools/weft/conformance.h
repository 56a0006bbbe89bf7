// `weft conformance`.

#ifndef TOOLS_WEFT_CONFORMANCE_H_
#define TOOLS_WEFT_CONFORMANCE_H_

#include <optional>

#include "absl/status/status.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// Prints each case's result as it comes. It is an error if any fails.
absl::Status CheckConformance(const Arguments& arguments);

// If CheckConformance started this process as one of its two sides, does that job and returns the
// exit status.
std::optional<int> ServeConformanceSide();

}  // namespace weft::cli

#endif  // TOOLS_WEFT_CONFORMANCE_H_
