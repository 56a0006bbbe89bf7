#ifndef CORE_SIMULATION_NETWORK_NETWORK_H_
#define CORE_SIMULATION_NETWORK_NETWORK_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/timer.h"
#include "core/simulation/journal.h"
#include "core/simulation/scenario.h"
#include "core/transport/sdk/drain.h"

namespace weft::simulation {

class End;

// One life of a node, from its start to its death.
struct Machine {
  enum class State : uint8_t { kSpare, kUp, kDead };

  Machine(int node, State state) : node(node), state(state) {}

  const int node;
  std::atomic<State> state;  // Changes under the Network's lock.
  Timer thread;              // Delivers all that the network brings it.
};

// The worst that the faults have done so far.
enum class Damage : uint8_t {
  kNone,
  kTransport,  // Operations may fail, but no Group may end.
  kMember,
};

// Joins the machines of one scenario, and decides what becomes of all that passes between them.
//
// Thread-safe. It must outlive their transports.
class Network {
 public:
  Network(const Scenario& scenario, Journal& journal) : scenario_(scenario), journal_(journal) {}

  const Scenario& scenario() const { return scenario_; }
  Journal& journal() const { return journal_; }

  // A spare cannot be reached until the machine before it on that node has died.
  Machine& AddMachine(int node, Machine::State state = Machine::State::kUp);

  // Arms the round's faults.
  void BeginRound(int round);
  // Lets the breaks and deaths that were never reached strike now. Then heals every partition, and
  // starts the successors of the dead.
  void EndRound();
  // Kills every machine, to free whatever waits on one.
  void KillAll();

  Damage damage() const { return damage_; }
  // Whether the hosts have closed every connection that has broken.
  bool IsSettled();
  // What the hosts have yet to give back, as "2 sources on offer", or empty.
  std::string HeldMemory();

  // The rest is for the transports.

  struct Census {
    std::atomic<int> transports = 0;
    std::atomic<int> blocks = 0;
    std::atomic<int> adoptions = 0;
  };
  Census& census() { return census_; }

  enum class Event : uint8_t { kConnect, kMessage, kOffer, kFetch, kRelease, kDone, kClose };
  struct Fate {
    absl::Duration delay;
    bool at_once = false;  // Inside the call, where the contract allows that.
    bool fails = false;
    Defect defect = Defect::kNone;
  };

  struct Listener {
    std::string address;
    Machine* machine = nullptr;
    std::function<bool(End& dialler)> accept;
    std::shared_ptr<plugin::Drain> alive;  // Holding it keeps `accept` valid.
  };

  // One lock guards the Network and all its Ends. What follows needs it.
  using Lock = std::unique_lock<std::mutex>;
  Lock Acquire() { return Lock(mutex_); }

  // A function of the seed, the round, the pair, the event and how many such came before it in the
  // round. A fault that was waiting for this event strikes first.
  Fate Decide(const End& end, Event event, uint64_t bytes = 0);
  bool IsCut(const End& end) const;

  std::vector<End*>& open_ends() { return open_ends_; }
  std::vector<Listener>& listeners() { return listeners_; }

 private:
  bool Fails(const End& end, Event event, uint64_t roll);
  void Strike(const Fault& fault);
  // These return whether there was anything to strike.
  bool BreakFastTransport(int node, int peer);
  bool Kill(int node, absl::Duration notice);
  void StartSuccessor(int node);
  void Record(Fault::Kind kind, Damage damage, int node, int peer);

  const Scenario& scenario_;
  Journal& journal_;
  Census census_;
  std::atomic<Damage> damage_ = Damage::kNone;

  std::mutex mutex_;
  int round_ = 0;
  std::vector<Fault> armed_;
  std::vector<Fault> cuts_;
  std::map<std::pair<int, int>, int> events_;                // By pair, in this round.
  std::map<std::tuple<int, int, int, Event>, int> serials_;  // Also by wire and event.
  std::vector<End*> open_ends_;
  std::vector<Listener> listeners_;
  std::deque<Machine> machines_;  // Last: their threads use the rest.
};

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_NETWORK_NETWORK_H_
