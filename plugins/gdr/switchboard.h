#ifndef PLUGINS_GDR_SWITCHBOARD_H_
#define PLUGINS_GDR_SWITCHBOARD_H_

#include <optional>
#include <string>
#include <vector>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/card.h"

namespace weft::plugin::gdr {

// The addresses at which a transport can listen, and the two channels on which all its connections'
// events arrive.
class Switchboard {
 public:
  struct Event {
    rdma_cm_event_type type;
    int status = 0;
    PeerId peer = 0;
    rdma_cm_id* id = nullptr;

    // For a request to connect: the new id, and what came with it.
    Handle<rdma_cm_id> caller;
    std::string ticket;
    uint8_t reads_to_serve = 0;
  };

  explicit Switchboard(const Card& card) : card_(card) {}

  // Finds which of the card's addresses can be bound. It listens on none.
  Status Open();

  const std::vector<Address>& addresses() const { return addresses_; }
  std::vector<int> descriptors() const { return {events_->fd, completions_->fd}; }
  ibv_comp_channel* completions() const { return completions_.get(); }

  // Its events name `peer`.
  Status NewId(PeerId peer, Handle<rdma_cm_id>* id) const;
  // Likewise. Sets the port of `address`.
  Status Listen(PeerId peer, Address* address, Handle<rdma_cm_id>* id) const;
  static void Assign(rdma_cm_id& id, PeerId peer);

  // Neither of these waits.
  std::optional<Event> NextEvent();
  void ClearCompletionEvents();

 private:
  Status Bind(const Address& address, rdma_cm_id& id) const;

  const Card& card_;
  Handle<ibv_comp_channel> completions_;
  Handle<rdma_event_channel> events_;
  std::vector<Address> addresses_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SWITCHBOARD_H_
