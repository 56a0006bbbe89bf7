// The kernels of collective nodes, whichever ranks they run among.

#ifndef CORE_SESSION_COLLECTIVE_KERNELS_H_
#define CORE_SESSION_COLLECTIVE_KERNELS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "core/comm/collectives/collectives.h"
#include "core/executor/kernel_registry.h"
#include "core/graph/graph.h"

namespace weft::internal {

// A flag of an AllReduce node: no other node reads its input, so the result may take its memory.
inline constexpr char kSoleReader[] = "__sole_reader";

// Tells each collective node of `stages` its place among those of `model`, from which they were
// cut. Nodes become ready in no fixed order, so that is how ranks match them.
void NumberCollectives(const Graph& model, std::span<Graph> stages);

// Numbers those that NumberCollectives has not, taking the numbers from `next`.
void NumberNewCollectives(std::span<Graph> stages, std::atomic<int64_t>& next);

// Fills in the ranks and the step of `call`, which belongs to the executor's step `step_id`, and
// runs it. It must see to it that the call ends if that step fails on any rank.
using CollectiveRunner =
    std::function<void(uint64_t step_id, comm::CollectiveCall call, comm::RecvCallback done)>;

void RegisterCollectiveKernels(int ranks, const CollectiveRunner& runner, KernelRegistry& registry);

// The CollectiveCall::index of its calls, if `kernel` is one of those.
std::optional<uint32_t> CollectiveIndexOf(const Kernel& kernel);
inline bool IsCollectiveKernel(const Kernel& kernel, uint32_t index) {
  return CollectiveIndexOf(kernel) == index;
}

}  // namespace weft::internal

#endif  // CORE_SESSION_COLLECTIVE_KERNELS_H_
