#ifndef CORE_SESSION_SERVER_START_WORKER_H_
#define CORE_SESSION_SERVER_START_WORKER_H_

#include <memory>

#include "core/comm/host.h"
#include "core/session/worker.h"

namespace weft::internal {

// Worker::Start, on a Host with the registry and the bootstrap that `host` names. It does not check
// the address. `turn` chooses among the GPUs, as in OpenDevice.
absl::StatusOr<std::unique_ptr<Worker>> StartWorker(WorkerOptions options, comm::HostOptions host,
                                                    int turn = 0);

// See HostOptions. For a client and its workers: longer than the gaps between the requests of a
// step.
absl::Duration StepPatience();

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_START_WORKER_H_
