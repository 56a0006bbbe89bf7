#ifndef TOOLS_WEFT_METRICS_SERVE_H_
#define TOOLS_WEFT_METRICS_SERVE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/session/worker.h"
#include "plugins/metrics/exporter.h"

namespace weft::cli {

// Serves Prometheus metrics at `address`, "HOST:PORT", until the result is destroyed, which must be
// before `worker` is. Each scrape takes a snapshot, and nothing happens in between.
absl::StatusOr<std::unique_ptr<metrics::Exporter>> ServeMetrics(const std::string& address,
                                                                const Worker& worker);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_METRICS_SERVE_H_
