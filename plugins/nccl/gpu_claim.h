#ifndef PLUGINS_NCCL_GPU_CLAIM_H_
#define PLUGINS_NCCL_GPU_CLAIM_H_

#include <memory>

namespace weft::plugin::nccl {

// Reserves a GPU for one team of this process until the result is destroyed, or returns null.
//
// Two communicators on a GPU would need a common order, or their kernels could deadlock.
std::shared_ptr<void> ClaimGpu(int device);

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_GPU_CLAIM_H_
