// What the program that runs a Worker may do with it, beyond the public interface. Thread-safe.

#ifndef CORE_SESSION_SERVER_WORKER_CONTROL_H_
#define CORE_SESSION_SERVER_WORKER_CONTROL_H_

#include "core/base/future.h"
#include "core/session/server/snapshot.h"
#include "core/session/worker.h"

namespace weft::internal {

// It waits for no kernel, load or peer, but reads /proc: call it on demand, and not for each step.
WorkerSnapshot SnapshotOf(const Worker& worker);

// Starts to wind the worker down, for good. It refuses new clients, and those that it has start no
// more steps; both get Unavailable. Each is let go once its steps in flight have ended on all its
// workers, and it has fetched or dropped their outputs.
//
// The future is ready when no client is left. That is up to them, so bound the wait.
Future<> Drain(Worker& worker);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_WORKER_CONTROL_H_
