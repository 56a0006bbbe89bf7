#ifndef PLUGINS_NCCL_LIBRARIES_H_
#define PLUGINS_NCCL_LIBRARIES_H_

#include <memory>
#include <string>

#include "core/transport/sdk/status.h"

namespace weft::cuda {
struct RuntimeApi;
}

namespace weft::plugin::nccl {

struct NcclApi;

// The CUDA runtime and NCCL, known to be usable.
struct Libraries {
  // Starts the driver. The error says which of the libraries, the driver or a GPU is missing.
  static Status Load(Libraries* libraries);

  const cuda::RuntimeApi* cuda = nullptr;
  std::shared_ptr<const NcclApi> nccl;
  std::string version;  // NCCL's: "2.28.9".
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_LIBRARIES_H_
