// Callers that did not come through a host's front door.

#include <future>
#include <memory>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/strip.h"
#include "core/base/testing.h"
#include "plugins/gdr/tests/node.h"
#include "plugins/gdr/twin.h"
#include "plugins/gdr/wire.h"

namespace weft::plugin::gdr {
namespace {

// InfiniBand's reasons for a rejection.
constexpr int kNobodyListens = 8;
constexpr int kListenerRefused = 28;

// Asks to connect, and returns why that was rejected, or -1.
int Call(const Address& address, std::string_view ticket) {
  Library library;
  CHECK(Library::Load("", "", &library).ok());
  const Library::Cm& cm = library.cm;
  const Handle<rdma_event_channel> events(cm.create_event_channel(), cm.destroy_event_channel);
  rdma_cm_id* made = nullptr;
  CHECK_EQ(cm.create_id(events.get(), &made, nullptr, RDMA_PS_TCP), 0);
  const Handle<rdma_cm_id> id(made, cm.destroy_id);
  int status = 0;
  const auto next = [&] {
    rdma_cm_event* event = nullptr;
    CHECK_EQ(cm.get_cm_event(events.get(), &event), 0);
    const rdma_cm_event_type type = event->event;
    status = event->status;
    cm.ack_cm_event(event);
    return type;
  };
  sockaddr_storage to = address.ToSocket();
  // So that the call leaves by the same card.
  sockaddr_storage from = Address{address.ip}.ToSocket();
  CHECK(cm.resolve_addr(made, reinterpret_cast<sockaddr*>(&from), reinterpret_cast<sockaddr*>(&to),
                        20'000) == 0 &&
        next() == RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(cm.resolve_route(made, 20'000) == 0 && next() == RDMA_CM_EVENT_ROUTE_RESOLVED);
  rdma_conn_param request = {.private_data = ticket.data(),
                             .private_data_len = static_cast<uint8_t>(ticket.size()),
                             .qp_num = 0xbeef};
  CHECK_EQ(cm.connect(made, &request), 0);
  return next() == RDMA_CM_EVENT_REJECTED ? status : -1;
}

TEST(StrangerTest, IsRefusedWhileAPairConnectsAndFindsNoListenerAfterwards) {
  const Node::Values settings = {{"card", "rxe0"}};
  Node nodes[] = {Node(settings), Node(settings)};
  // The invitation is the only twin message. The test holds it back.
  const auto held = std::make_shared<std::promise<std::pair<int, std::string>>>();
  auto invited = held->get_future();
  Outcome connected[2];
  for (const int side : {0, 1}) {
    ASSERT_OK(nodes[1 - side].status());
    connected[side] = nodes[side].Connect(
        nodes[1 - side].transport().endpoint(),
        [held, side](const std::string& message) { held->set_value({side, message}); });
  }
  ASSERT_EQ(invited.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  const auto [listener, message] = invited.get();
  protocol::Invitation invitation;
  ASSERT_TRUE(invitation.ParseFromString(absl::StripPrefix(message, "invitation:")));
  Twin twin;
  ASSERT_TRUE(Twin::Parse(nodes[listener].transport().endpoint(), &twin).ok());
  Address address = twin.listeners.at(invitation.listener());
  address.port = invitation.port();

  const std::string right = Ticket(Wire::kLink, "ours", invitation.nonce());
  for (const std::string& ticket :
       {std::string(), std::string(56, '\xff'), right.substr(0, right.size() / 2),
        Ticket(Wire::kLink, "theirs", invitation.nonce()), Ticket(Wire::kLink, "ours", "stale")}) {
    EXPECT_EQ(Call(address, ticket), kListenerRefused);
  }

  nodes[1 - listener].mailbox()(message);
  for (const Outcome& outcome : connected) ASSERT_OK(outcome.Wait());
  EXPECT_EQ(Call(address, right), kNobodyListens);
  EXPECT_OK(Move(nodes[0], nodes[0].OnHeap(kKiB), nodes[1], nodes[1].OnHeap(kKiB)));
}

TEST(StrangerTest, AHostOnLoopbackOpensNothingForAnotherMachine) {
  Node node(Node::Values{{"host.listen", "127.0.0.1:7070"}});
  ASSERT_OK(node.status());
  Twin twin;
  ASSERT_TRUE(Twin::Parse(node.transport().endpoint(), &twin).ok());
  twin.instance ^= 1;
  twin.listeners = {{.ip = std::string("\xcb\x00\x71\x07", 4)}};  // 203.0.113.7 is for examples.
  EXPECT_FAILS(node.Connect(twin.Serialize(), [](const std::string&) {}).Wait(), "loopback");
}

}  // namespace
}  // namespace weft::plugin::gdr
