// The life of `weft worker`.

#ifndef TOOLS_WEFT_STATUS_SERVE_H_
#define TOOLS_WEFT_STATUS_SERVE_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/session/worker.h"

namespace weft::cli {

// Starts a worker, calls `on_started`, prints where it listens, and serves until the process ends.
// SIGTERM first drains it, for at most `drain_seconds`. Returns only if it cannot start.
absl::Status ServeUntilStopped(WorkerOptions options, std::optional<double> drain_seconds,
                               absl::FunctionRef<absl::Status(Worker&)> on_started);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_STATUS_SERVE_H_
