#ifndef TOOLS_WEFT_TRACE_TRACE_JSON_H_
#define TOOLS_WEFT_TRACE_TRACE_JSON_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/session/tracing/timeline.h"

namespace weft::cli {

// Gives `append` the timeline in Chrome's JSON trace format, piece by piece, until it fails. See
// docs/tracing.md.
absl::Status WriteTraceJson(const tracing::Timeline& timeline,
                            absl::FunctionRef<absl::Status(std::string_view)> append);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_TRACE_TRACE_JSON_H_
