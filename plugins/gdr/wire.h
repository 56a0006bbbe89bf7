#ifndef PLUGINS_GDR_WIRE_H_
#define PLUGINS_GDR_WIRE_H_

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "plugins/gdr/choice.h"
#include "plugins/gdr/region.h"
#include "plugins/gdr/switchboard.h"

namespace weft::plugin::gdr {

// The two queue pairs to a peer, their completion queue, and the steps that connect them.
//
// Destroying it is the only way to cancel work. After that the card touches no memory for it, in
// either direction.
class Wire {
 public:
  // Tensors have a pair of their own, so that a message never waits behind one.
  enum Lane : uint8_t { kLink, kBulk, kLanes };

  struct Terms {
    PeerId peer = 0;
    std::string secret;
    uint32_t depth = 0;
    uint32_t reads_issued = 0;
    uint64_t timeout_ms = 0;
  };

  // `on_link_pair` must post its receives, before the peer can send.
  Wire(const Card& card, const Switchboard& switchboard, const Terms& terms,
       std::function<void(ibv_qp*)> on_link_pair);

  // Makes the completion queue and some private memory. Slow.
  Status Prepare(uint64_t memory_bytes);

  // One end listens until it has accepted two requests, and tells the other its port and `nonce`.
  Status Listen(Address* address, std::string* nonce);
  Status Dial(const Path& path, std::string nonce);
  // Whether the request is for a lane that is missing, from one who knows the secret.
  bool Admits(const Switchboard::Event& request) const;
  Status Accept(Switchboard::Event request);
  Status OnEvent(const Switchboard::Event& event);

  bool is_established() const { return established_ == kLanes; }
  ibv_qp* pair(Lane lane) const { return ids_[lane]->qp; }
  ibv_cq* completions() const { return completions_.get(); }
  const Span& memory() const { return memory_.span(); }

 private:
  void Keep(Lane lane, Handle<rdma_cm_id> id);
  Status MakePair(Lane lane);
  Status Connect(Lane lane);
  rdma_conn_param Parameters() const;

  const Card& card_;
  const Library::Cm& cm_;
  const Switchboard& switchboard_;
  const Terms terms_;
  const std::function<void(ibv_qp*)> on_link_pair_;
  std::string route_;  // For errors.
  std::string nonce_;

  Region memory_;
  Handle<ibv_cq> completions_;
  std::array<Handle<rdma_cm_id>, kLanes> ids_;
  Handle<rdma_cm_id> listener_;
  int established_ = 0;
};

// What a dialler shows to be let in: the lane, then a proof of the pair's secret.
std::string Ticket(Wire::Lane lane, std::string_view secret, std::string_view nonce);

// The card's exponent for the longest wait for an acknowledgement that, with all its retries, takes
// at most half of `timeout_ms`.
uint8_t AckTimeoutFor(uint64_t timeout_ms);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_WIRE_H_
