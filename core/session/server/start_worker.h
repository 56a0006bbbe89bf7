#ifndef CORE_SESSION_SERVER_START_WORKER_H_
#define CORE_SESSION_SERVER_START_WORKER_H_

#include <memory>

#include "core/comm/host.h"
#include "core/session/worker.h"

namespace weft::internal {

// Worker::Start, on a Host with the registry, bootstrap and token of `host`. It neither checks the
// address nor reads the credentials. `turn` chooses among the GPUs, as in OpenDevice.
absl::StatusOr<std::unique_ptr<Worker>> StartWorker(WorkerOptions options, comm::HostOptions host,
                                                    int turn = 0);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_START_WORKER_H_
