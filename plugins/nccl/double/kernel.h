// What runs on a stream.

#ifndef PLUGINS_NCCL_DOUBLE_KERNEL_H_
#define PLUGINS_NCCL_DOUBLE_KERNEL_H_

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plugins/nccl/double/control.h"
#include "plugins/nccl/double/fabric.h"

namespace weft::nccl_double {

struct Operation {
  enum class Kind : uint8_t {
    kSend,
    kRecv,
    kBroadcast,
    kAllReduce,
    kReduce,
    kAllGather,
    kReduceScatter,
  };

  // The bytes that rank `me` of `ranks` reads and writes.
  size_t InputSize(int me, int ranks) const;
  size_t OutputSize(int me, int ranks) const;

  Kind kind;
  const void* input = nullptr;
  void* output = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t reduction = ncclSum;
  int rank = 0;  // The peer, or the root.
};

// Runs a group's collectives in order, and then its transfers.
void RunKernel(Fabric& fabric, const Controls& controls, const std::vector<Operation>& group);

}  // namespace weft::nccl_double

#endif  // PLUGINS_NCCL_DOUBLE_KERNEL_H_
