#ifndef PLUGINS_GDR_GDR_TRANSPORT_H_
#define PLUGINS_GDR_GDR_TRANSPORT_H_

#include <memory>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::gdr {

// Makes the transport for InfiniBand and RoCE, or says why this machine cannot have it.
// docs/rdma.md describes it and its settings.
Status CreateTransport(Environment& environment, std::unique_ptr<Transport>* transport);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_GDR_TRANSPORT_H_
