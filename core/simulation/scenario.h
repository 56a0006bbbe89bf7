#ifndef CORE_SIMULATION_SCENARIO_H_
#define CORE_SIMULATION_SCENARIO_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace weft::simulation {

// The two transports of every machine. The slow one is also the bootstrap.
inline constexpr char kFastTransport[] = "fast";
inline constexpr char kSlowTransport[] = "slow";

enum class Work : uint8_t { kInference, kTraining, kAutograd, kRanks, kChannels };

// Something that the network does during one round. Its effects on the network end with the round.
struct Fault {
  enum class Kind : uint8_t {
    // One in `number` of these fails, between any two nodes.
    kFailConnects,
    kFailTransfers,
    // These strike at event `number` of the round from `node` to `peer`.
    kBreak,      // The pair's fast transport breaks, and loses what it was carrying.
    kKill,       // `node` dies. Its successor starts when the round ends.
    kRestart,    // `node` is replaced at once, and its peers are slow to notice.
    kPartition,  // Nothing crosses between the two, and nobody is told.
    kIsolate,    // Likewise between `node` and all others.
  };

  Kind kind = Kind::kBreak;
  int round = 0;
  int node = 0;
  int peer = 0;
  int number = 0;
};

// A breach of the Transport contract, to show that the simulation notices. No seed has one.
enum class Defect : uint8_t {
  kNone,
  kCorruptsAByte,
  kDropsADone,     // Destroys a fetch's callback without calling it.
  kNeverFinishes,  // Keeps a fetch's callback until Disconnect.
  kNeverReleases,  // Keeps a source pinned until Disconnect.
  kFailsUnprovoked,
};

// All that a seed decides beforehand. Rounds of work, some with faults, are followed by a calm one.
struct Scenario {
  static Scenario FromSeed(uint64_t seed);

  // Only silence needs timeouts that are short enough to wait for. A busy machine may trip those
  // too, so such a scenario may fail an operation at any time.
  bool has_short_timeouts() const;
  absl::Duration peer_timeout() const;
  absl::Duration connect_timeout() const { return 2 * peer_timeout(); }
  std::vector<std::string> transports() const;
  // How many times the plan may end `node`.
  int deaths(int node) const;

  std::string Describe() const;

  uint64_t seed = 0;
  Work work = Work::kInference;
  int nodes = 3;  // The last is the client, or the rank that forms the Group.
  int threads = 1;
  int window = 256;
  size_t inline_bytes = 1024;
  int max_steps_in_flight = 64;

  bool fast_is_forced = false;
  bool fast_has_link = true;
  bool fast_adopts = false;
  bool fast_allocates = false;
  bool slow_has_link = true;
  int longest_delay_us = 0;

  int rounds = 1;
  std::vector<Fault> faults;
  Defect defect = Defect::kNone;
};

std::string_view NameOf(Work work);
std::string_view NameOf(Fault::Kind kind);

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_SCENARIO_H_
