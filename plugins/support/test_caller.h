#ifndef PLUGINS_SUPPORT_TEST_CALLER_H_
#define PLUGINS_SUPPORT_TEST_CALLER_H_

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "plugins/support/system.h"
#include "plugins/support/tcp_socket.h"

namespace weft::plugin {

// One blocking end of a connection to a listener that the test started.
class Caller {
 public:
  explicit Caller(const SocketAddress& address, int type = SOCK_STREAM);
  // "HOST:PORT", in digits.
  explicit Caller(std::string_view address);
  explicit Caller(int port, const std::string& host = "127.0.0.1")
      : Caller(HostPort{host, port}.ToString()) {}

  bool is_connected() const { return is_connected_; }
  // False if the connection ended first.
  bool Say(std::string_view bytes) const;
  // Fewer bytes only if the connection has ended.
  std::string Hear(size_t size) const;
  // Whether the listener ends the connection within `patience`.
  bool IsDropped(std::chrono::milliseconds patience = std::chrono::seconds(20)) const;

 private:
  Descriptor socket_;
  bool is_connected_ = false;
};

// Bytes that follow no protocol. Each seed gives others.
std::string Garbage(size_t size, unsigned seed = 1);

}  // namespace weft::plugin

#endif  // PLUGINS_SUPPORT_TEST_CALLER_H_
