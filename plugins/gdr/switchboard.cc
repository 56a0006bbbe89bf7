#include "plugins/gdr/switchboard.h"

#include <arpa/inet.h>
#include <fcntl.h>

#include <utility>

#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {

Status Switchboard::Open() {
  const Library& library = card_.library();
  completions_ = {library.verbs.create_comp_channel(card_.context()),
                  library.verbs.destroy_comp_channel};
  if (completions_ == nullptr) return card_.Error("make a completion channel", errno);
  events_ = {library.cm.create_event_channel(), library.cm.destroy_event_channel};
  if (events_ == nullptr) return SystemError("open /dev/infiniband/rdma_cm");
  for (const int descriptor : descriptors()) {
    if (fcntl(descriptor, F_SETFL, O_NONBLOCK) != 0) return SystemError("set up a channel");
  }
  Status last;
  for (const Address& address : card_.addresses()) {
    Handle<rdma_cm_id> id;
    GDR_RETURN_IF_ERROR(NewId(0, &id));
    if (last = Bind(address, *id); last.ok()) addresses_.push_back(address);
  }
  return addresses_.empty() ? last : Status();
}

Status Switchboard::Bind(const Address& address, rdma_cm_id& id) const {
  sockaddr_storage socket = address.ToSocket();
  if (card_.library().cm.bind_addr(&id, reinterpret_cast<sockaddr*>(&socket)) != 0) {
    const int error = errno;
    return card_.Error(absl::StrCat("listen at ", address.ToString()), error);
  }
  if (id.verbs == card_.context()) return {};
  return Unavailable(address.ToString(), " leads to another card than ", card_.name());
}

Status Switchboard::Listen(PeerId peer, Address* address, Handle<rdma_cm_id>* id) const {
  GDR_RETURN_IF_ERROR(NewId(peer, id));
  GDR_RETURN_IF_ERROR(Bind(*address, **id));
  if (card_.library().cm.listen(id->get(), /*backlog=*/1024) != 0) {
    return card_.Error("listen", errno);
  }
  // The port lies at the same place for IPv6.
  address->port = ntohs((*id)->route.addr.src_sin.sin_port);
  return {};
}

Status Switchboard::NewId(PeerId peer, Handle<rdma_cm_id>* id) const {
  const Library::Cm& cm = card_.library().cm;
  rdma_cm_id* made = nullptr;
  if (cm.create_id(events_.get(), &made, nullptr, RDMA_PS_TCP) != 0) {
    return SystemError("make an RDMA connection id");
  }
  Assign(*made, peer);
  *id = {made, cm.destroy_id};
  return {};
}

void Switchboard::Assign(rdma_cm_id& id, PeerId peer) {
  id.context = reinterpret_cast<void*>(peer);
}

std::optional<Switchboard::Event> Switchboard::NextEvent() {
  const Library::Cm& cm = card_.library().cm;
  rdma_cm_event* raw = nullptr;
  if (cm.get_cm_event(events_.get(), &raw) != 0) return std::nullopt;
  Event event = {raw->event, raw->status, reinterpret_cast<PeerId>(raw->id->context), raw->id};
  if (raw->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    const rdma_conn_param& request = raw->param.conn;
    event.caller = {raw->id, cm.destroy_id};
    if (request.private_data != nullptr) {
      event.ticket.assign(static_cast<const char*>(request.private_data), request.private_data_len);
    }
    event.reads_to_serve = request.responder_resources;
  }
  // Destroying an id waits for this.
  cm.ack_cm_event(raw);
  return event;
}

void Switchboard::ClearCompletionEvents() {
  const Library::Verbs& verbs = card_.library().verbs;
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  while (verbs.get_cq_event(completions(), &queue, &context) == 0) verbs.ack_cq_events(queue, 1);
}

}  // namespace weft::plugin::gdr
