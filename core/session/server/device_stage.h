// The steps of loading a stage that only a worker with a GPU takes.

#ifndef CORE_SESSION_SERVER_DEVICE_STAGE_H_
#define CORE_SESSION_SERVER_DEVICE_STAGE_H_

#include <cstdint>
#include <vector>

#include "core/base/cancellation.h"
#include "core/executor/device_placement.h"
#include "core/session/protocol.pb.h"

namespace weft::internal {

// Where a stage's weights will be.
struct Footprint {
  uint64_t host_bytes = 0;
  uint64_t device_bytes = 0;
  std::vector<bool> device_only;  // By value: the weights that the host never needs to read.
};

// Needs none of the large weights.
Footprint ForecastFootprint(Graph graph, const DevicePlugin& plugin,
                            const PlacementOptions& options);

// Optimize, with only the fusions that suit the GPU. It leaves alone the weights that are there.
absl::Status OptimizeForDevice(Graph& graph, const KernelCatalog& kernels,
                               const DevicePlugin& plugin);

// Copies each weight to the side that placement chose, one at a time, and waits.
absl::Status MoveWeights(Graph& graph, Device& device, const Cancellation& cancellation);

protocol::Placement Describe(const Placement& placement, const Device& device);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_DEVICE_STAGE_H_
