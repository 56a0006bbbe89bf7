#ifndef PLUGINS_NCCL_GROUP_H_
#define PLUGINS_NCCL_GROUP_H_

#include "plugins/nccl/api.h"
#include "plugins/nccl/work.h"

namespace weft::plugin::nccl {

struct Target {
  ncclComm_t communicator;
  cudaStream_t stream;
  int rank;
  int ranks;
};

// Issues `work` as one NCCL group, which it always ends, and returns the first error. Success, like
// ncclInProgress, says nothing of how far the work has got.
ncclResult_t IssueGroup(const NcclApi& api, const Target& target, const Work& work);

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_GROUP_H_
