// Puts gRPC's connections under mutual TLS, or, with a null identity, under nothing.
//
// Each end requires a certificate from its own authority, and consults no other. The names in it
// are not checked: one worker is dialled by address, by name, through tunnels and as localhost, and
// every member has the same rights, so telling members apart would protect nothing.

#ifndef PLUGINS_GRPC_CREDENTIALS_H_
#define PLUGINS_GRPC_CREDENTIALS_H_

#include <memory>

#include "plugins/grpc/tls_identity.h"

namespace grpc {
class Channel;
class ChannelArguments;
class ServerCredentials;
}  // namespace grpc

namespace weft::plugin::rpc {

// Takes `descriptor`, which is connected.
std::shared_ptr<grpc::Channel> ChannelOver(int descriptor, const TlsIdentity* tls,
                                           grpc::ChannelArguments arguments);

std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(const TlsIdentity* tls);

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_CREDENTIALS_H_
