#ifndef CORE_SESSION_SERVER_RESOURCES_H_
#define CORE_SESSION_SERVER_RESOURCES_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "core/base/thread_pool.h"
#include "core/executor/device_registry.h"
#include "core/executor/kernel_registry.h"
#include "core/session/server/model_roots.h"
#include "core/session/server/step_counter.h"
#include "core/tensor/memory_pool.h"

namespace weft::internal {

// What one client may have on a worker. docs/limits.md lists them, and only tests change them.
struct ClientLimits {
  uint64_t requests = 1'000'000;  // Unfinished ones, as are the next two.
  uint64_t request_bytes = uint64_t{4} << 30;
  uint64_t loader_requests = 100'000;
  uint64_t request_fields = 10'000'000;    // In one request.
  uint64_t failed_operations = 4'000'000;  // With the unfinished, since its oldest of those.
  uint64_t programs = 50'000;
  uint64_t buffers = 10'000'000;
  uint64_t contexts = 1'000'000;
  uint64_t passes = 1'000'000;  // Forward passes that one context holds.
};

// What all of a worker's clients share.
struct WorkerResources {
  WorkerResources(std::shared_ptr<const KernelRegistry> registry, uint64_t memory_limit,
                  int threads, std::shared_ptr<ThreadTeam> loop_team, OpenedDevice gpu)
      : kernels(std::move(registry)),
        team(std::move(loop_team)),
        memory(std::make_shared<MemoryPool>(memory_limit)),
        device_plugin(gpu.plugin),
        device(std::move(gpu.device)),
        // Between two kernels' loops there is less time than a sleep and a wake-up take.
        compute(team ? 1 : threads, "weft-compute",
                threads > 1 ? absl::Microseconds(300) : absl::ZeroDuration()) {
    if (device != nullptr) device_plugin->RegisterKernels(device, device_kernels);
  }

  const std::shared_ptr<const KernelRegistry> kernels;
  const std::shared_ptr<ThreadTeam> team;  // Null: `compute` runs the loops too.
  const std::shared_ptr<MemoryPool> memory;
  const DevicePlugin* const device_plugin;
  const std::shared_ptr<Device> device;  // Null if the worker has no GPU.
  KernelRegistry device_kernels;
  ModelRoots roots;
  ClientLimits limits;
  StepCounter steps;
  ThreadPool compute;
  // Loads and unloads models, so that neither waits for a step or holds one up.
  ThreadPool loader{1, "weft-loader"};
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_RESOURCES_H_
