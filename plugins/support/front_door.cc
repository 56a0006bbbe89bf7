#include "plugins/support/front_door.h"

#include <vector>

#include "plugins/support/tcp_socket.h"

namespace weft::plugin {

FrontDoor FrontDoor::Of(Environment& environment) {
  HostPort address;
  std::vector<SocketAddress> candidates;
  if (!ParseAddress(environment.Setting("host.listen").value_or(""), &address).ok() ||
      !Resolve({address.host, 0}, /*numeric_only=*/false, &candidates).ok()) {
    return {};
  }
  // The one that TcpSocket::Listen takes.
  for (const SocketAddress& candidate : candidates) {
    if (candidate.IsOfThisMachine()) return {candidate.ToHostPort().host};
  }
  return {};
}

}  // namespace weft::plugin
