#ifndef PLUGINS_TCP_HANDSHAKE_H_
#define PLUGINS_TCP_HANDSHAKE_H_

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/support/front_door.h"
#include "plugins/tcp/protocol.h"
#include "plugins/tcp/wire.h"

namespace weft::plugin::tcp {

// The ports on which a host may listen. 0 is any that is free.
struct PortRange {
  int first = 0;
  int last = 0;
};

// Where a host may listen.
struct Premises {
  FrontDoor front_door;
  PortRange ports;
};

// Makes a pair's connections. The twin whose host was dialled listens, at the address that was
// dialled if its front door covers that, and only until its twin has called. A caller that cannot
// prove the pair's secret gets nothing.
//
// Not thread-safe, and never waits. After an error it is of no more use.
class Handshake {
 public:
  using Wires = std::array<std::unique_ptr<Wire>, kLanes>;

  // `hosts` are numeric, and empty unless this host dialled. `poller` reports `tag` when Advance
  // has work.
  Handshake(std::string secret, std::vector<std::string> hosts, const Premises& premises,
            Poller& poller, uint64_t tag);

  // The first message for the twin.
  std::string Introduce() const;
  // Sets `reply` if there is one to send.
  Status OnTwinMessage(std::string_view message, std::string* reply);

  Status Advance();

  bool is_finished() const { return wires_[kLink] != nullptr && wires_[kBulk] != nullptr; }
  // They are not watched.
  Wires TakeWires() { return std::move(wires_); }

 private:
  // A connection on which the Hellos have yet to cross.
  struct Call {
    std::unique_ptr<Wire> wire;
    Lane lane = kLink;  // The listener learns it from the Hello.
    bool greeted = false;
    std::string heard;
  };

  Status Listen(std::string_view hosts, Invitation* invitation);
  Status ListenAt(const std::string& host, int* port);
  Status Dial(Invitation invitation);
  Status AcceptCalls();
  // Moves the call's wire to `wires_` when it is done.
  Status Converse(Call& call);
  Status Greet(Call& call) const;

  const std::string secret_;
  const std::vector<std::string> hosts_;
  const Premises& premises_;
  Poller& poller_;
  const uint64_t tag_;
  const uint64_t claim_;
  const Nonce nonce_ = NewNonce();

  Nonce twins_nonce_ = {};
  std::optional<bool> is_caller_;
  std::string called_;  // The address, once it is known.
  std::unique_ptr<Wire> listener_;
  std::list<Call> calls_;  // Oldest first.
  Wires wires_;
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_HANDSHAKE_H_
