// Traces a cluster's work. Internal: the command's --trace is its public face.
//
//   Tracer tracer(cluster);
//   ...
//   const Timeline timeline = tracer.Finish();

#ifndef CORE_SESSION_TRACING_TRACER_H_
#define CORE_SESSION_TRACING_TRACER_H_

#include <cstdint>
#include <memory>

#include "absl/time/time.h"
#include "core/session/cluster.h"
#include "core/session/tracing/timeline.h"

namespace weft::tracing {

struct TracerOptions {
  // About this many of the latest are kept. A span is one event, and a transfer is two.
  uint32_t max_events = 500'000;
  absl::Duration period = absl::Milliseconds(200);
};

// A thread collects the workers' events and reads their clocks once a period, so a worker that is
// lost takes little with it. If the cluster connects afresh, the trace goes on.
//
// Nothing here fails: what could not be collected is among the Timeline's omissions. A cluster may
// have one Tracer at a time.
class Tracer {
 public:
  // Returns once every worker is recording.
  explicit Tracer(const Cluster& cluster, TracerOptions options = {});
  ~Tracer();

  // Call it once, before the cluster is closed. It does not wait for steps in flight.
  Timeline Finish();

 private:
  class Collector;
  std::unique_ptr<Collector> collector_;
};

}  // namespace weft::tracing

#endif  // CORE_SESSION_TRACING_TRACER_H_
