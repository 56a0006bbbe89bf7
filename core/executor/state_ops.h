// What the executor knows of nodes that hand tensors to, or take them from, state that outlives a
// step. A worker's hosted services supply their kernels.

#ifndef CORE_EXECUTOR_STATE_OPS_H_
#define CORE_EXECUTOR_STATE_OPS_H_

#include <string_view>

namespace weft {

// Its nodes take their inputs on the host or on the GPU, wherever they are.
inline constexpr std::string_view kStateDomain = "weft.state";

// A flag of such a node: in a stage that has a GPU, it wants its inputs there.
inline constexpr char kWantsDevice[] = "wants_device";

// A flag that placement gives such a node if it matters where its output is, as it does a Recv.
inline constexpr char kToDevice[] = "to_device";

}  // namespace weft

#endif  // CORE_EXECUTOR_STATE_OPS_H_
