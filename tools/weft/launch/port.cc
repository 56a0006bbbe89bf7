#include "tools/weft/launch/port.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace weft::cli {

absl::StatusOr<ReservedPort> ReservedPort::OnLoopback() {
  ReservedPort port(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int on = 1;
  if (port.fd_ < 0 || setsockopt(port.fd_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(port.fd_, generic, size) != 0 || getsockname(port.fd_, generic, &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot reserve a port on 127.0.0.1");
  }
  port.number_ = ntohs(address.sin_port);
  return port;
}

ReservedPort::~ReservedPort() {
  if (fd_ >= 0) close(fd_);
}

}  // namespace weft::cli
