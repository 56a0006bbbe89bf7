#include "core/transport/sdk/export.h"
#include "plugins/nccl/nccl_transport.h"

WEFT_EXPORT_GPU_TRANSPORT("nccl", 90, weft::plugin::nccl::CreateTransport);
