#ifndef CORE_SESSION_SERVER_STAGE_RUN_H_
#define CORE_SESSION_SERVER_STAGE_RUN_H_

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "core/executor/running_nodes.h"
#include "core/session/server/service.h"

namespace weft::internal {

// One Run request, from its arrival to the end of its step.
struct Service::StageRun {
  const protocol::Run& request() const { return task->request.run(); }
  uint64_t operation() const { return task->request.operation(); }

  TaskPtr task;
  std::shared_ptr<const Stage> stage;
  std::shared_ptr<void> service_state;
  // By input. They are found at once, because the client may free them before the step starts.
  std::vector<std::optional<Future<Tensor>>> buffers;
  std::vector<Promise<Tensor>> outputs;
  std::optional<Promise<>> ended;  // If it has a name.
  std::atomic<bool> is_launched = false;
  RunningNodes running;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_STAGE_RUN_H_
