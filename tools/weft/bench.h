// `weft bench`: times each transport between the ranks of a Group.

#ifndef TOOLS_WEFT_BENCH_H_
#define TOOLS_WEFT_BENCH_H_

#include <string>

#include "absl/status/statusor.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// Whether a launcher has made this process a rank. If not, the command starts ranks of its own.
bool IsRank();

// Only rank 0 returns the report. Unless IsRank(), call it before any thread is started.
absl::StatusOr<std::string> Bench(const Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_BENCH_H_
