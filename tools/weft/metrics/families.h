#ifndef TOOLS_WEFT_METRICS_FAMILIES_H_
#define TOOLS_WEFT_METRICS_FAMILIES_H_

#include "absl/time/time.h"
#include "core/session/server/snapshot.h"
#include "plugins/metrics/exporter.h"

namespace weft::cli {

// The metrics of a worker, as docs/monitoring.md lists them.
//
// Anyone may read them, and each set of labels is a series that a server keeps. So no label holds
// anything that a client chooses, such as an address or a name from a model.
metrics::Families FamiliesOf(const internal::WorkerSnapshot& worker, absl::Time started);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_METRICS_FAMILIES_H_
