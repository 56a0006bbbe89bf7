#ifndef PLUGINS_GRPC_TLS_PROBE_H_
#define PLUGINS_GRPC_TLS_PROBE_H_

#include <memory>
#include <string>

#include "plugins/grpc/socket_loop.h"
#include "plugins/grpc/tls_identity.h"

namespace weft::plugin::rpc {

// Finds out whether TLS is why `address` dropped a call. To gRPC, a listener that refused us looks
// like a port forwarder whose worker is still starting, but only the second is worth waiting for.
//
// It makes a handshake on a connection of its own, which carries nothing else. `tls` is null for a
// host that has none. `done` gets what is wrong, or an empty string if TLS is not to blame.
void ProbeTls(SocketLoop& loop, const HostPort& address, std::shared_ptr<const TlsIdentity> tls,
              Callback<std::string> done);

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_TLS_PROBE_H_
