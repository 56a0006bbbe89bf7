#include "plugins/gdr/wire.h"

#include <algorithm>
#include <utility>

#include "plugins/gdr/errors.h"
#include "plugins/support/proof.h"

namespace weft::plugin::gdr {
namespace {

// A request has room for 56 bytes.
constexpr size_t kTicketSize = 1 + kProofSize;
constexpr int kResolveTimeoutMs = 2000;
// To Soft-RoCE, 7 means for ever.
constexpr uint8_t kRetries = 6;

}  // namespace

std::string Ticket(Wire::Lane lane, std::string_view secret, std::string_view nonce) {
  const std::string lane_byte(1, static_cast<char>(lane));
  return lane_byte + Prove(secret, {"gdr", lane_byte, nonce});
}

uint8_t AckTimeoutFor(uint64_t timeout_ms) {
  const uint64_t nanoseconds_a_try = timeout_ms * 1'000'000 / 2 / (kRetries + 1);
  uint8_t exponent = 1;
  while (exponent < 20 && uint64_t{4096} << (exponent + 1) <= nanoseconds_a_try) ++exponent;
  return exponent;
}

Wire::Wire(const Card& card, const Switchboard& switchboard, const Terms& terms,
           std::function<void(ibv_qp*)> on_link_pair)
    : card_(card),
      cm_(card.library().cm),
      switchboard_(switchboard),
      terms_(terms),
      on_link_pair_(std::move(on_link_pair)) {}

Status Wire::Prepare(uint64_t memory_bytes) {
  GDR_RETURN_IF_ERROR(Region::Map(card_, memory_bytes, card_.place().numa_node,
                                  Region::Access::kPrivate, &memory_));
  const Library::Verbs& verbs = card_.library().verbs;
  completions_ = {verbs.create_cq(card_.context(), kQueuesPerConnection * terms_.depth, nullptr,
                                  switchboard_.completions(), 0),
                  verbs.destroy_cq};
  if (completions_ == nullptr) return card_.Error("make a completion queue", errno);
  // The loop may be asleep already.
  const int error = ibv_req_notify_cq(completions(), 0);
  return error == 0 ? Status() : card_.Error("arm a completion queue", error);
}

void Wire::Keep(Lane lane, Handle<rdma_cm_id> id) {
  Switchboard::Assign(*id, terms_.peer);
  // If a kernel before 5.1 refuses, the route's own timeout applies, and our deadline.
  uint8_t exponent = AckTimeoutFor(terms_.timeout_ms);
  cm_.set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent, sizeof exponent);
  ids_[lane] = {id.release(), [&cm = cm_](rdma_cm_id* ended) {
                  if (ended->qp != nullptr) {
                    cm.disconnect(ended);
                    cm.destroy_qp(ended);
                  }
                  cm.destroy_id(ended);
                }};
}

Status Wire::Listen(Address* address, std::string* nonce) {
  const Nonce fresh = NewNonce();
  *nonce = nonce_.assign(fresh.begin(), fresh.end());
  return switchboard_.Listen(terms_.peer, address, &listener_);
}

Status Wire::Dial(const Path& path, std::string nonce) {
  nonce_ = std::move(nonce);
  route_ = absl::StrCat(" from ", path.from.ToString(), " to ", path.to.ToString());
  for (const Lane lane : {kLink, kBulk}) {
    Handle<rdma_cm_id> id;
    GDR_RETURN_IF_ERROR(switchboard_.NewId(terms_.peer, &id));
    Keep(lane, std::move(id));
    sockaddr_storage from = path.from.ToSocket();
    sockaddr_storage to = path.to.ToSocket();
    if (cm_.resolve_addr(ids_[lane].get(), reinterpret_cast<sockaddr*>(&from),
                         reinterpret_cast<sockaddr*>(&to), kResolveTimeoutMs) != 0) {
      const int error = errno;
      return SystemError("find a way" + route_, error);
    }
  }
  return {};
}

bool Wire::Admits(const Switchboard::Event& request) const {
  // The network pads it.
  const std::string shown = request.ticket.substr(0, kTicketSize);
  return std::ranges::any_of(std::array{kLink, kBulk}, [&](Lane lane) {
    return ids_[lane] == nullptr && IsSameProof(shown, Ticket(lane, terms_.secret, nonce_));
  });
}

Status Wire::Accept(Switchboard::Event request) {
  const auto lane = static_cast<Lane>(request.ticket[0]);
  Keep(lane, std::move(request.caller));
  GDR_RETURN_IF_ERROR(MakePair(lane));
  rdma_conn_param parameters = Parameters();
  parameters.responder_resources = std::min(parameters.responder_resources, request.reads_to_serve);
  return cm_.accept(ids_[lane].get(), &parameters) == 0 ? Status() : card_.Error("accept", errno);
}

Status Wire::Connect(Lane lane) {
  GDR_RETURN_IF_ERROR(MakePair(lane));
  const std::string ticket = Ticket(lane, terms_.secret, nonce_);
  rdma_conn_param parameters = Parameters();
  parameters.private_data = ticket.data();
  parameters.private_data_len = ticket.size();
  return cm_.connect(ids_[lane].get(), &parameters) == 0 ? Status() : card_.Error("connect", errno);
}

rdma_conn_param Wire::Parameters() const {
  return {.responder_resources = card_.limits().max_reads_served,
          .initiator_depth = static_cast<uint8_t>(terms_.reads_issued),
          .retry_count = kRetries,
          .rnr_retry_count = kRetries};
}

Status Wire::MakePair(Lane lane) {
  rdma_cm_id* id = ids_[lane].get();
  if (id->verbs != card_.context()) {
    return Unavailable("the route", route_, " does not lead through ", card_.name());
  }
  ibv_qp_init_attr attributes = {.send_cq = completions(),
                                 .recv_cq = completions(),
                                 .cap = {.max_send_wr = terms_.depth,
                                         .max_recv_wr = lane == kLink ? terms_.depth : 1,
                                         .max_send_sge = 1,
                                         .max_recv_sge = 1},
                                 .qp_type = IBV_QPT_RC};
  if (cm_.create_qp(id, card_.domain(), &attributes) != 0) {
    return card_.Error("make a queue pair", errno);
  }
  if (lane == kLink) on_link_pair_(id->qp);
  return {};
}

Status Wire::OnEvent(const Switchboard::Event& event) {
  const Lane lane = event.id == ids_[kLink].get() ? kLink : kBulk;
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return cm_.resolve_route(event.id, kResolveTimeoutMs) == 0 ? Status()
                                                                 : card_.Error("route", errno);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return Connect(lane);
    case RDMA_CM_EVENT_ESTABLISHED:
      if (++established_ == kLanes) listener_.reset();
      return {};
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {};
    case RDMA_CM_EVENT_DISCONNECTED:
      return Unavailable("the peer closed the RDMA connection");
    case RDMA_CM_EVENT_REJECTED:
      return Unavailable("the peer refused the RDMA connection", route_);
    default:
      return Unavailable("the RDMA connection", route_, " on ", card_.name(), " failed with ",
                         cm_.event_str(event.type), " (status ", event.status, ")");
  }
}

}  // namespace weft::plugin::gdr
