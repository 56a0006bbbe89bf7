#ifndef PLUGINS_SHM_CONNECTOR_H_
#define PLUGINS_SHM_CONNECTOR_H_

#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/transport/sdk/transport.h"
#include "plugins/shm/address.h"
#include "plugins/shm/channel.h"

namespace weft::plugin::shm {

// Makes a Channel for each pair. The twin with the lower name dials, and sends a proof of the
// pair's secret and its segment. The other answers likewise once its own host has given it that
// secret, so a caller that does not know one gets nothing.
//
// Not thread-safe. It calls no callback, but hands each back, so that its owner may hold a lock.
class Connector {
 public:
  // What the Poller reports when Advance has work.
  static constexpr uint64_t kTag = UINT64_MAX;

  struct Outcome {
    PeerId peer;
    StatusCallback done;
    Status status;
    std::unique_ptr<Channel> channel;  // Set if the status is OK.
  };

  // A call that no Start claims within `patience` is dropped.
  Connector(Poller& poller, uint64_t tensor_ring_size,
            std::chrono::milliseconds patience = std::chrono::minutes(1))
      : poller_(poller), tensor_ring_size_(tensor_ring_size), patience_(patience) {}

  Status Listen();
  const Address& address() const { return address_; }

  // Takes `done` only if it succeeds.
  Status Start(const PeerInfo& peer, StatusCallback& done);

  // Does what can be done without waiting, and returns the attempts that ended.
  std::vector<Outcome> Advance();

  // Gives up an attempt. Returns its callback, which is empty if there was none.
  StatusCallback Abandon(PeerId peer);

 private:
  using Clock = std::chrono::steady_clock;

  // A socket whose Hello has yet to come, or to be claimed.
  struct Call {
    Socket socket;
    std::optional<Socket::Packet> hello;
    Clock::time_point arrival;
  };
  struct Attempt {
    PeerId peer = 0;
    std::string our_proof;
    std::string twins_proof;
    StatusCallback done;
    SharedMemory segment;
    bool dials = false;
    Call call;
  };

  Status AcceptCalls();
  void DropOverdueCalls();
  bool Hear(Call& call);
  void Drop(Call& call);
  bool Claim(Attempt& attempt);
  Status SendHello(Attempt& attempt) const;
  Status Complete(Attempt& attempt, std::unique_ptr<Channel>* channel);

  Poller& poller_;
  const uint64_t tensor_ring_size_;
  const std::chrono::milliseconds patience_;
  Address address_;
  Socket listener_;
  Descriptor timer_;  // For the oldest unclaimed call.
  std::list<Attempt> attempts_;
  std::list<Call> unclaimed_;  // Oldest first.
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_CONNECTOR_H_
