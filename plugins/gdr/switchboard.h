#ifndef PLUGINS_GDR_SWITCHBOARD_H_
#define PLUGINS_GDR_SWITCHBOARD_H_

#include <optional>
#include <string>
#include <vector>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/card.h"

namespace weft::plugin::gdr {

// A transport's listeners, and the two channels on which all its connections' events arrive.
class Switchboard {
 public:
  struct Event {
    rdma_cm_event_type type;
    int status = 0;
    PeerId peer = 0;  // 0 for a listener's.
    rdma_cm_id* id = nullptr;

    // For a request to connect: the new id, and what came with it.
    Handle<rdma_cm_id> caller;
    std::string ticket;
    uint8_t reads_to_serve = 0;
  };

  explicit Switchboard(const Card& card) : card_(card) {}

  // Listens on each of the card's addresses that it can.
  Status Open();

  const std::vector<Address>& addresses() const { return addresses_; }
  std::vector<int> descriptors() const { return {events_->fd, completions_->fd}; }
  ibv_comp_channel* completions() const { return completions_.get(); }

  // Its events name `peer`.
  Status NewId(PeerId peer, Handle<rdma_cm_id>* id) const;
  static void Assign(rdma_cm_id& id, PeerId peer);

  // Neither of these waits.
  std::optional<Event> NextEvent();
  void ClearCompletionEvents();

 private:
  Status Listen(Address address);

  const Card& card_;
  Handle<ibv_comp_channel> completions_;
  Handle<rdma_event_channel> events_;
  std::vector<Handle<rdma_cm_id>> listeners_;
  std::vector<Address> addresses_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SWITCHBOARD_H_
