// Addresses as users write them.

#ifndef CORE_SESSION_GROUP_ADDRESS_H_
#define CORE_SESSION_GROUP_ADDRESS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::internal {

// For a worker or a first rank whose address has no port.
inline constexpr uint16_t kDefaultPort = 7070;

struct HostPort {
  // Names are not looked up: what one resolves to can change between a check and a bind.
  bool is_loopback() const;

  std::string host;  // As it was written, with an IPv6 address's brackets.
  uint16_t port = 0;
};

absl::StatusOr<HostPort> ParseAddress(std::string_view text);

// This machine's address on its route to `peer`. It sends nothing there.
absl::StatusOr<std::string> OwnHostTowards(const HostPort& peer);

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_ADDRESS_H_
