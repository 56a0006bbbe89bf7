// TCP sockets and their addresses.

#ifndef PLUGINS_SUPPORT_TCP_SOCKET_H_
#define PLUGINS_SUPPORT_TCP_SOCKET_H_

#include <sys/socket.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/transport/sdk/status.h"

namespace weft::plugin {

struct HostPort {
  std::string ToString() const;

  std::string host;  // Without brackets.
  int port = 0;
};

// Reads "HOST:PORT" or "[IPV6]:PORT".
Status ParseAddress(std::string_view text, HostPort* address);

struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  // In digits, with no scope, and with an IPv4 address as such even on an IPv6 socket.
  HostPort ToHostPort() const;
  // Whether a socket can be bound to it.
  bool IsOfThisMachine() const;

  sockaddr_storage storage = {};
  socklen_t size = sizeof storage;
};

// Gives IPv4 addresses first. With `numeric_only` it refuses names, and never blocks.
Status Resolve(const HostPort& address, bool numeric_only, std::vector<SocketAddress>* resolved);

// A non-blocking socket that child programs do not inherit. Thread-safe.
class TcpSocket {
 public:
  // Sets the port of `address` if that is 0.
  static Status Listen(HostPort* address, std::shared_ptr<TcpSocket>* listener);
  // The socket becomes writable when the attempt has ended. Then ask ConnectResult.
  static Status StartConnect(const SocketAddress& address, std::shared_ptr<TcpSocket>* socket);

  explicit TcpSocket(int descriptor) : descriptor_(descriptor) {}
  TcpSocket(const TcpSocket&) = delete;
  TcpSocket& operator=(const TcpSocket&) = delete;
  ~TcpSocket();

  int descriptor() const { return descriptor_; }
  Status ConnectResult() const;
  // Null, with errno set, if there is no connection to take.
  std::shared_ptr<TcpSocket> Accept(std::string* remote_address) const;

  // A second descriptor for the connection, which the caller owns, or -1.
  int Duplicate() const;
  // Ends the connection for every descriptor that shares it.
  void Shutdown() const;

 private:
  const int descriptor_;
};

// kUnavailable, with the text for an errno value.
Status SystemError(int number);

}  // namespace weft::plugin

#endif  // PLUGINS_SUPPORT_TCP_SOCKET_H_
