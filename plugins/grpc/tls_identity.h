#ifndef PLUGINS_GRPC_TLS_IDENTITY_H_
#define PLUGINS_GRPC_TLS_IDENTITY_H_

#include <openssl/types.h>

#include <memory>
#include <string>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::rpc {

// What a host shows in mutual TLS, and whom it trusts.
//
// gRPC reports a bad file, if at all, as a handshake that failed at the other end. So the files are
// checked here, and gRPC gets them rewritten in OpenSSL's own spelling.
struct TlsIdentity {
  // Reads the files that the settings name. Leaves `identity` null if they name none.
  static Status Load(Environment& environment, std::shared_ptr<const TlsIdentity>* identity);

  // Whether peers that dial would take the certificate. Load checks it for those that listen.
  Status CheckForListening() const;

  // As PEM.
  std::string chain;
  std::string key;
  std::string authorities;

  std::shared_ptr<SSL_CTX> context;  // The same three, for a connection of our own.
  std::string certificate_file;
  std::string authority_file;
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_TLS_IDENTITY_H_
