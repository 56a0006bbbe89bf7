// Ends the command promptly and cleanly on SIGINT or SIGTERM, whatever it is doing.

#ifndef TOOLS_WEFT_INTERRUPT_H_
#define TOOLS_WEFT_INTERRUPT_H_

#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/tensorweft.h"

namespace weft::cli {

// From now on, either signal kills and reaps this process's children, and then ends it: with status
// 130 for SIGINT, and by the signal itself for SIGTERM. Call it before any thread is started.
void HandleInterrupts();

// Runs `work`. An interrupt cancels it, and gives it a moment to tidy up before the process ends.
absl::Status RunWithCleanup(absl::FunctionRef<absl::Status(const Cancellation&)> work);

// The same for work that has something to lose. The workers live on while it finishes what it is
// `doing`, until a minute has passed or a second interrupt comes.
absl::Status RunToSafePoint(const char* doing,
                            absl::FunctionRef<absl::Status(const Cancellation&)> work);

// From now on SIGTERM, but not SIGINT, first calls `drain` on another thread. The process lives on
// until its future is ready, `limit` has passed or a second interrupt comes.
void FinishBeforeTermination(absl::Duration limit, std::function<Future<>()> drain);

// Whether an interrupt is being handled.
bool IsInterrupted();

// Does not return if an interrupt is being handled. Call it before reporting an outcome, as the
// interrupt may have caused that.
void YieldToInterrupt();

// Sends SIGKILL to each of this process's children.
void KillChildren();
// Reaps those that have ended, and returns whether none is left.
bool ReapChildren();

}  // namespace weft::cli

#endif  // TOOLS_WEFT_INTERRUPT_H_
