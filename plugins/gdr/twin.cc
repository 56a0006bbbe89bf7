#include "plugins/gdr/twin.h"

#include "plugins/gdr/errors.h"
#include "plugins/gdr/messenger.h"
#include "plugins/gdr/settings.h"

namespace weft::plugin::gdr {
namespace {

constexpr uint32_t kVersion = 2;

}  // namespace

Status Twin::Parse(std::string_view endpoint, Twin* twin) {
  Status malformed = ProtocolError("its endpoint is malformed");
  protocol::Endpoint message;
  if (!message.ParseFromString(endpoint)) return malformed;
  if (message.version() != kVersion) {
    return Unavailable("the peer speaks version ", message.version(), " of the gdr protocol, not ",
                       kVersion, "; run one release on both");
  }
  *twin = {.instance = message.instance(),
           .queue_depth = message.queue_depth(),
           .max_message_bytes = message.max_message_bytes(),
           .max_reads_served = message.max_reads_served(),
           .leases = Unpack(message.leases()).value_or(RemoteSpan()),
           .mtu = message.mtu()};
  for (const protocol::Endpoint::Listener& listener : message.listeners()) {
    twin->listeners.push_back({.ip = listener.ip(), .infiniband = listener.infiniband()});
    if (!twin->listeners.back().is_valid()) return malformed;
  }
  const bool sound = !twin->listeners.empty() && twin->queue_depth >= kMinQueueDepth &&
                     twin->max_message_bytes >= Messenger::kFragmentSize &&
                     twin->max_reads_served > 0 && twin->leases.size >= sizeof(uint64_t);
  return sound ? Status() : malformed;
}

Endpoint Twin::Serialize() const {
  protocol::Endpoint message;
  message.set_version(kVersion);
  message.set_instance(instance);
  for (const Address& address : listeners) {
    protocol::Endpoint::Listener& listener = *message.add_listeners();
    listener.set_ip(address.ip);
    listener.set_infiniband(address.infiniband);
  }
  message.set_queue_depth(queue_depth);
  message.set_max_message_bytes(max_message_bytes);
  message.set_max_reads_served(max_reads_served);
  Pack(leases, message.mutable_leases());
  message.set_mtu(mtu);
  return message.SerializeAsString();
}

Status Offered::Parse(TransportOptions options, uint64_t expected_size, Offered* offered) {
  protocol::Options message;
  const std::optional<RemoteSpan> source =
      message.ParseFromString(options) ? Unpack(message.source()) : std::nullopt;
  if (!source || !message.has_source()) return ProtocolError("its options are malformed");
  if (source->size != expected_size) {
    return {Code::kInvalidArgument,
            absl::StrCat("the peer offered ", source->size, " bytes, but the destination holds ",
                         expected_size)};
  }
  *offered = {*source, message.lease_slot(), message.lease_serial()};
  return {};
}

void Pack(const RemoteSpan& span, protocol::Remote* message) {
  message->set_address(span.address);
  message->set_length(span.size);
  message->set_key(span.key);
}

std::optional<RemoteSpan> Unpack(const protocol::Remote& message) {
  if (message.length() > UINT64_MAX - message.address()) return std::nullopt;
  return RemoteSpan{message.address(), message.length(), message.key()};
}

}  // namespace weft::plugin::gdr
