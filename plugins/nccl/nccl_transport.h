#ifndef PLUGINS_NCCL_NCCL_TRANSPORT_H_
#define PLUGINS_NCCL_NCCL_TRANSPORT_H_

#include <memory>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::nccl {

// Makes the transport between GPUs. It has a thread for each team, and none before Join.
//
// Settings:
//   timeout_ms  How long a rank waits for the others to join, for NCCL to start, or for an
//               operation that every rank has agreed to. Then the team ends. 120000 by default.
Status CreateTransport(Environment& environment, std::unique_ptr<Transport>* transport);

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_NCCL_TRANSPORT_H_
