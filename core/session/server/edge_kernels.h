// The Send and Recv kernels, where the executor meets the network.

#ifndef CORE_SESSION_SERVER_EDGE_KERNELS_H_
#define CORE_SESSION_SERVER_EDGE_KERNELS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/comm/group.h"
#include "core/executor/kernel_registry.h"

namespace weft::internal {

// How one loaded stage reaches the others. The kernels' factories fill in the maps, which are
// constant afterwards.
struct Edges {
  struct Traffic {
    std::atomic<uint64_t> tensors = 0;
    std::atomic<uint64_t> bytes = 0;
    std::atomic<bool> from_device = false;
  };
  struct Neighbour {
    bool is_sent_to = false;
  };

  std::shared_ptr<comm::Group> group;
  std::shared_ptr<Allocator> allocator;  // For tensors that arrive by a copy.
  std::vector<int> stage_ranks;
  std::map<int, Neighbour> neighbours;    // By stage.
  std::map<uint64_t, Traffic> sent;       // By edge.
  std::map<uint64_t, std::string> names;  // Of the values, by edge.
};

inline constexpr uint32_t kLanes = uint32_t{1} << 24;

// The id of an edge's key, whose step is the operation. The bit between the two parts marks the
// keys of feeds.
inline uint64_t EdgeKey(uint32_t lane, uint64_t edge) { return (uint64_t{lane} << 33) | edge; }

void RegisterEdgeKernels(const std::shared_ptr<Edges>& edges, KernelRegistry& registry);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_EDGE_KERNELS_H_
