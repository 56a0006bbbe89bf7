#ifndef PLUGINS_SHM_ADDRESS_H_
#define PLUGINS_SHM_ADDRESS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "plugins/support/system.h"

namespace weft::plugin::shm {

// The contents of an endpoint: where a transport listens, and enough about its place for a twin to
// tell, without trying, that it is out of reach. Both twins come to the same verdict.
struct Address {
  // This process's place, with a fresh random name.
  static Status ForThisProcess(Address* address);

  static std::optional<Address> Parse(std::string_view endpoint);
  std::string ToEndpoint() const;

  // OK, or why memory cannot be shared with `twin`.
  Status CheckReach(const Address& twin) const;

  // The name of the socket. It always has our prefix, so no endpoint leads to another service.
  std::string socket_name() const;

  uint64_t version = 0;
  std::string boot_id;  // Host names may be equal where kernels are not.
  uint64_t network_namespace = 0;
  uint64_t user = 0;
  uint64_t name = 0;
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_ADDRESS_H_
