#ifndef TOOLS_WEFT_TRAIN_H_
#define TOOLS_WEFT_TRAIN_H_

#include "absl/status/statusor.h"
#include "tools/weft/arguments.h"
#include "tools/weft/report.h"

namespace weft::cli {

// `weft train`. It prints its progress as it goes.
absl::StatusOr<TrainReport> Train(const Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_TRAIN_H_
