#ifndef PLUGINS_SUPPORT_FRONT_DOOR_H_
#define PLUGINS_SUPPORT_FRONT_DOOR_H_

#include <string>

#include "core/transport/sdk/transport.h"

namespace weft::plugin {

// Where a host's bootstrap listens. Its transports' own listeners should reach no further.
struct FrontDoor {
  // It may wait for a name server, so call it while the transport is being created.
  static FrontDoor Of(Environment& environment);

  bool is_loopback() const { return IsLoopback(host); }
  bool is_everywhere() const { return host == "0.0.0.0" || host == "::"; }
  // Whether a listener at `numeric_host` would be open to nobody new. Loopback always is.
  bool Covers(const std::string& numeric_host) const {
    return is_everywhere() || numeric_host == host || IsLoopback(numeric_host);
  }

  std::string host;  // Numeric. Empty if the host does not listen on a network.

 private:
  static bool IsLoopback(const std::string& numeric_host) {
    return numeric_host.starts_with("127.") || numeric_host == "::1";
  }
};

}  // namespace weft::plugin

#endif  // PLUGINS_SUPPORT_FRONT_DOOR_H_
