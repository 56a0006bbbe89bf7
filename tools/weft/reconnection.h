#ifndef TOOLS_WEFT_RECONNECTION_H_
#define TOOLS_WEFT_RECONNECTION_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// Decides whether `weft train` goes on after a failure, and waits for its workers to come back.
class Reconnection {
 public:
  // It gives up on this many losses that would all go back to the same point.
  static constexpr int kMaxLossesWithoutProgress = 5;

  explicit Reconnection(const Arguments& arguments);

  // Calls `reload` until it succeeds, if `failure` is the loss of a worker or of a connection.
  // Otherwise, or if it gives up, it returns the error to report. `progress` names the point that
  // the work goes back to.
  absl::Status Recover(const absl::Status& failure, int64_t progress,
                       absl::FunctionRef<absl::Status()> reload);

 private:
  const absl::Duration patience_;  // Zero: it never tries.
  int64_t progress_ = 0;
  int losses_ = 0;  // Since `progress_` changed.
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_RECONNECTION_H_
