// The functions of NCCL that the plugin uses.

#ifndef PLUGINS_NCCL_API_H_
#define PLUGINS_NCCL_API_H_

#include <nccl.h>

#include "absl/status/statusor.h"
#include "plugins/cuda/api/library.h"

#define WEFT_NCCL_FUNCTIONS(F) \
  F(ncclAllGather)             \
  F(ncclAllReduce)             \
  F(ncclBroadcast)             \
  F(ncclCommAbort)             \
  F(ncclCommGetAsyncError)     \
  F(ncclCommInitRankConfig)    \
  F(ncclGetErrorString)        \
  F(ncclGetLastError)          \
  F(ncclGetUniqueId)           \
  F(ncclGetVersion)            \
  F(ncclGroupEnd)              \
  F(ncclGroupStart)            \
  F(ncclRecv)                  \
  F(ncclReduce)                \
  F(ncclReduceScatter)         \
  F(ncclSend)

namespace weft::plugin::nccl {

struct NcclApi {
  WEFT_SYMBOL_TABLE(WEFT_NCCL_FUNCTIONS)

  // Loads libnccl, or the file that WEFT_NCCL_LIBRARY names, for good. It needs no driver.
  static absl::StatusOr<NcclApi> Load() {
    return cuda::LoadTable<NcclApi>({"WEFT_NCCL_LIBRARY", "libnccl.so.2"});
  }
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_API_H_
