#ifndef CORE_SIMULATION_NETWORK_END_H_
#define CORE_SIMULATION_NETWORK_END_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/simulation/network/network.h"
#include "core/tensor/tensor.h"
#include "core/transport/sdk/drain.h"

namespace weft::simulation {

enum class Wire : uint8_t { kControl, kFast, kSlow };

// One host's end of a control channel, or of a transport's connection. Its messages arrive in
// order; all else about its timing is the Network's to decide.
//
// Thread-safe. Callbacks run with no lock held, and hold the Drain.
class End : public std::enable_shared_from_this<End> {
 public:
  struct Place {
    Network& network;
    Machine& machine;
    plugin::Environment& environment;
    Wire wire;
  };

  // Makes an End towards the node `remote`, and adds it to `table`. Null if `peer` is taken.
  static std::shared_ptr<End> Open(const Place& place, int remote, plugin::PeerId peer,
                                   plugin::PeerTable<End>& table);

  // Joins the End that was given these two names the other way round.
  void Connect(std::string ours, std::string_view theirs, plugin::StatusCallback done);
  void Dial(std::string address, plugin::StatusCallback done);
  void Accept(End& dialler);

  void Send(std::string_view message);

  void Offer(plugin::TransferId id, plugin::TensorView source, plugin::StatusCallback done);
  void Fetch(plugin::TransferId id, plugin::TensorView destination, plugin::StatusCallback done);
  // Returns `done` unused if this End has closed.
  plugin::StatusCallback Release(plugin::TransferId id, plugin::StatusCallback done);

  // A view must outlive the connection, so it is a copy. EndAdoption checks that the sender kept
  // its own bytes as they were, as it must where the memory is really shared.
  Tensor Adopt(plugin::TransferId id, uint64_t size);
  void EndAdoption(plugin::TransferId id, const Tensor& view);

  // Fails what is in flight. The twin learns of it after the messages that were sent.
  void Close();

  int node() const { return place_.machine.node; }
  int remote() const { return remote_; }
  Wire wire() const { return place_.wire; }
  // "0>2 fast".
  std::string Describe() const;

  // These need the Network's lock.
  End* twin() const { return twin_; }
  bool is_broken() const { return broken_; }
  size_t offers() const { return sources_.size(); }
  // Nothing more crosses, and some of what was on its way is lost. The host hears after `notice`.
  void Sever(absl::Duration notice);
  // Lets go what a partition has held up.
  void Resume();

 private:
  using Lock = Network::Lock;
  using Arrival = absl::AnyInvocable<void(End&, Lock)>;
  using Ticket = uint64_t;

  struct Source {
    plugin::TensorView view;
    bool adopted = false;
  };

  End(const Place& place, int remote, plugin::PeerId peer, std::shared_ptr<plugin::Drain> drain);

  // These need the lock.
  Network::Fate Decide(Network::Event event, uint64_t bytes = 0);
  bool is_usable() const { return drain_ != nullptr && !broken_; }
  void Join(End& other);
  // Runs `arrival` on the machine's thread, once no partition is in the way, unless closed by then.
  void Cross(absl::Duration delay, Arrival arrival);
  // Null is the end of the messages.
  void Queue(std::optional<std::string> message, absl::Duration delay);
  // Keeps `done` until it is taken, or Close fails it.
  Ticket Keep(plugin::StatusCallback done);
  plugin::StatusCallback Take(Ticket ticket);
  // The twin's offer, or null.
  Source* FindSource(plugin::TransferId id, uint64_t size);
  plugin::Status Copy(plugin::TransferId id, plugin::TensorView destination, Network::Fate fate);

  // These release it.
  void Deliver(Lock lock);
  void Knock(Lock lock, const std::string& address, bool fails, Ticket ticket);
  void Finish(Lock lock, plugin::StatusCallback done, plugin::Status status);

  const Place place_;
  const int remote_;
  const plugin::PeerId peer_;

  std::shared_ptr<plugin::Drain> drain_;  // Null once closed.
  End* twin_ = nullptr;
  bool broken_ = false;    // Severed, or the twin has closed.
  bool reported_ = false;  // The host has heard so.
  std::string name_;       // While it waits for a twin.
  Ticket connecting_ = 0;
  std::deque<std::optional<std::string>> inbound_;
  std::chrono::steady_clock::time_point last_due_;
  std::vector<Arrival> held_up_;
  Ticket last_ticket_ = 0;
  std::map<Ticket, plugin::StatusCallback> kept_;
  std::map<plugin::TransferId, Source> sources_;
};

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_NETWORK_END_H_
