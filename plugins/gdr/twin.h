#ifndef PLUGINS_GDR_TWIN_H_
#define PLUGINS_GDR_TWIN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/gdr/address.h"
#include "plugins/gdr/protocol.pb.h"
#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

// What a transport says of itself in its endpoint. protocol.proto describes the fields.
struct Twin {
  // Checks every field.
  static Status Parse(std::string_view endpoint, Twin* twin);
  Endpoint Serialize() const;

  uint64_t instance = 0;
  std::vector<Address> listeners;
  uint32_t queue_depth = 0;
  uint32_t max_message_bytes = 0;
  uint32_t max_reads_served = 0;
  RemoteSpan leases;
  uint32_t mtu = 0;
};

// What a transfer's options say.
struct Offered {
  static Status Parse(TransportOptions options, uint64_t expected_size, Offered* offered);

  RemoteSpan source;
  uint32_t lease_slot = 0;  // 0: it has no lease, and must be staged.
  uint64_t lease_serial = 0;
};

void Pack(const RemoteSpan& span, protocol::Remote* message);
// Empty if it runs past the end of the address space.
std::optional<RemoteSpan> Unpack(const protocol::Remote& message);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_TWIN_H_
