#ifndef PLUGINS_GDR_CONNECTION_H_
#define PLUGINS_GDR_CONNECTION_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/gdr/receiver.h"
#include "plugins/gdr/sender.h"
#include "plugins/gdr/twin.h"
#include "plugins/gdr/wire.h"

namespace weft::plugin::gdr {

// What a transport lends to its connections.
struct Services {
  Environment& environment;
  const Settings& settings;
  const Card& card;
  const Switchboard& switchboard;
  const Twin& self;
  Memory& memory;
  Loop& loop;
};

// Everything about one peer, from Connect to Disconnect. Only for the loop.
//
// The first error ends it, and Disconnect is one more error. The end comes in two steps: nothing
// more is started; then, with the wire destroyed and the errands back, all that is pending fails.
class Connection {
 public:
  // `done` is Connect's.
  Connection(const Services& services, PeerId peer, std::string secret, Twin twin,
             StatusCallback done);

  void Start();
  void Offer(TransferId id, const TensorView& source, OptionsCallback done);
  void Fetch(TransferId id, const TensorView& destination, TransportOptions options,
             StatusCallback done);
  void Release(TransferId id, StatusCallback done);
  void SendMessage(std::string message);
  // `gone` may destroy the connection.
  void Disconnect(Callback<> gone);

  void OnTwinMessage(std::string_view message);
  bool Admits(const Switchboard::Event& request) const;
  void OnEvent(Switchboard::Event event);

  // These are as Loop::Driver's.
  bool Poll();
  void Arm();
  void Tick();

 private:
  enum class State { kPreparing, kConnecting, kOpen, kClosing, kClosed };
  // The ids of work requests.
  enum Tag : uint64_t { kLinkWork, kBulkWork, kReceive };

  bool is_live() const { return state_ < State::kClosing; }
  void OnPrepared();
  Status Invite();
  void DialIfInvited();
  void Greet();
  void OnCompletion(const ibv_wc& completion);
  void OnMessage(Messenger::Kind kind, std::string_view message);
  Status OnControl(std::string_view bytes);
  void ReadLease(SendQueue& queue, uint32_t slot, Callback<std::optional<uint64_t>> done);
  void Watch();

  void Check(Status status);
  void Close(Status cause);
  void Finish();
  void WhenClosed(Callback<> then);

  const Services& services_;
  const PeerId peer_;
  const Twin twin_;
  const bool dials_;
  const uint32_t depth_;
  State state_ = State::kPreparing;
  StatusCallback connected_;
  std::optional<protocol::Invitation> invitation_;
  int greetings_ = 0;
  int silent_ticks_ = 0;
  Status cause_;
  std::vector<Callback<>> when_closed_;

  Errands errands_;
  SendQueue link_queue_;
  SendQueue bulk_queue_;
  Messenger messenger_;
  StagingPool words_;  // Where leases are read to.
  Sender sender_;
  Receiver receiver_;
  std::optional<Wire> wire_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_CONNECTION_H_
