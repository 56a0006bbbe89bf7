#ifndef CORE_SIMULATION_SIMULATION_H_
#define CORE_SIMULATION_SIMULATION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "core/simulation/journal.h"
#include "core/simulation/scenario.h"

namespace weft::simulation {

// Only a seed that fails waits this long.
struct Patience {
  absl::Duration for_progress = absl::Seconds(60);
  absl::Duration for_cleanup = absl::Seconds(60);
};

struct Verdict {
  Tally tally;
  std::optional<Violation> violation;
  std::string report;  // With a violation: the scenario, its log, and how to replay it.
};

// Runs the scenario, and checks that:
//   - every operation ends, with the right value or an error, and its `done` fires once;
//   - none fails before a fault;
//   - work succeeds again after the last fault, on the same Session or Group if no member was lost;
//   - no pin, context, Buffer, export, adoption or pooled byte is left.
//
// Aborts if it hangs, and still does when every machine has been killed.
Verdict Simulate(const Scenario& scenario, const Patience& patience = {});

struct Campaign {
  uint64_t first = 0;
  uint64_t count = 1;
  int repeat = 1;  // Runs of each seed. They differ in how their threads are scheduled.
  int jobs = 8;    // Seeds at once. Most of a seed's time is spent in its delays.
  Patience patience;
};

// Simulates a range of seeds, and returns the sum of their tallies. `on_failure` is called for one
// at a time. After a few failures it starts no more. A crash prints the seeds that were running.
Tally RunCampaign(const Campaign& campaign, const std::function<void(const Verdict&)>& on_failure);

// A line for each heading, with its total.
std::string FormatTally(const Tally& tally);

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_SIMULATION_H_
