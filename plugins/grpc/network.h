#ifndef PLUGINS_GRPC_NETWORK_H_
#define PLUGINS_GRPC_NETWORK_H_

#include <functional>
#include <memory>
#include <string>

#include "core/transport/sdk/callback.h"
#include "plugins/grpc/socket_loop.h"
#include "plugins/grpc/stream.h"
#include "plugins/grpc/tls_identity.h"
#include "plugins/support/system.h"
#include "plugins/support/tcp_socket.h"

namespace weft::plugin::rpc {

enum class StreamKind { kControl, kLink, kBulk };

// Opens and accepts streams, and answers health checks.
//
// It makes the TCP connections itself and hands them to gRPC. Cancelling a call does not take back
// bytes that gRPC is writing to a peer that has stopped reading; only breaking the connection does,
// and gRPC offers no way to do that. It also leaves gRPC no occasion to obey proxy variables, share
// a port or a connection, back off for minutes, or log a failure that we report anyway.
//
// Thread-safe.
class Network {
 public:
  struct Arrival {
    std::shared_ptr<Stream> stream;  // To be started, closed or aborted.
    StreamKind kind;
    std::string proof;  // That the caller knows a pair's secret. Empty for kControl.
    std::string remote_address;
  };
  using OpenCallback = Callback<Status, std::shared_ptr<Stream>>;

  // Without `tls`, every stream is in plain text. Health checks say NOT_SERVING once `draining`,
  // which need not be open, is readable.
  static Status Create(std::shared_ptr<const TlsIdentity> tls, Descriptor draining,
                       std::unique_ptr<Network>* network);
  virtual ~Network() = default;

  // Sets the port of `address` if that is 0. Call it at most once.
  virtual Status Listen(HostPort* address, std::function<void(Arrival)> on_arrival) = 0;
  // Until this, the caller of an Arrival is under the limits of Strangers.
  virtual void Trust(const std::string& remote_address) = 0;
  // Makes one attempt to connect. The stream is yet to be started, and may just be dropped.
  virtual void Open(const HostPort& address, StreamKind kind, std::string proof,
                    OpenCallback done) = 0;
  // As ProbeTls.
  virtual void Probe(const HostPort& address, Callback<std::string> done) = 0;
  virtual void After(SocketLoop::Duration delay, Callback<> callback) = 0;

  // Waits for the streams, which must all have been closed or aborted, and drops the callbacks that
  // have yet to run. Call it before the destructor.
  virtual void Shutdown() = 0;
};

// Runs `work` on one of gRPC's threads, outside its locks.
void RunSoon(Callback<> work);

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_NETWORK_H_
