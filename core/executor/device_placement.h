// Shares one stage between a GPU and the CPU.
//
// A node runs on the GPU if the plugin supports it. Arithmetic on shapes stays on the host, where
// its results are read: on the GPU, each Reshape would have to wait for the stream.

#ifndef CORE_EXECUTOR_DEVICE_PLACEMENT_H_
#define CORE_EXECUTOR_DEVICE_PLACEMENT_H_

#include <cstdint>
#include <vector>

#include "core/executor/device_plugin.h"
#include "core/graph/graph.h"
#include "core/graph/plan.h"

namespace weft {

struct PlacementOptions {
  // Whether the Group that runs the collective nodes takes tensors on this GPU.
  bool collectives_on_device = false;
  // For a forecast, on a graph that Optimize has yet to see: its kernels, which tell what will be
  // folded. The graph that results is then not fit to run.
  const KernelCatalog* folding = nullptr;
  // The CPU's kernels. One that is not pure is the user's own, so the plugin does not stand in for
  // it, and it gets its inputs on the host.
  const KernelCatalog* kernels = nullptr;
};

struct Placement {
  std::vector<Plan::HostNode> host_nodes;
  std::vector<Plan::Copy> copies;
  // Of the weights that go to the GPU, as they are or folded.
  uint64_t device_weight_bytes = 0;
};

// Sets `on_device` of nodes and values, and adds ToDevice and ToHost nodes. Values keep their ids.
// A weight that both sides read gets a twin. It reads no large weight, and moves none.
Placement PlaceOnDevice(Graph& graph, const DevicePlugin& plugin,
                        const PlacementOptions& options = {});

// Makes Optimize fuse nodes of `graph` only into what the GPU can run. The arguments must outlive
// the result.
KernelCatalog RestrictFusion(KernelCatalog kernels, const Graph& graph, const DevicePlugin& plugin);

}  // namespace weft

#endif  // CORE_EXECUTOR_DEVICE_PLACEMENT_H_
