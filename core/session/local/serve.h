#ifndef CORE_SESSION_LOCAL_SERVE_H_
#define CORE_SESSION_LOCAL_SERVE_H_

#include "absl/status/status.h"
#include "core/session/worker.h"

namespace weft {

// Whether Cluster::Local started this process to be a worker.
bool StartedAsLocalWorker();

// Makes this process a worker: starts one, prints "listening on HOST:PORT" to standard output, and
// serves until the process is ended. Returns only if the worker cannot start.
//
// In a process that Cluster::Local started, the address, credentials, threads, memory limit and
// settings come from the parent, and nothing is printed. It then never returns: a failure to start
// is the parent's to report, and the process exits as soon as the parent closes or dies.
absl::Status ServeWorker(WorkerOptions options);

}  // namespace weft

#endif  // CORE_SESSION_LOCAL_SERVE_H_
