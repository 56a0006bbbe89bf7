#include "core/simulation/scenario.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/simulation/dice.h"

namespace weft::simulation {
namespace {

using enum Fault::Kind;

Fault MakeFault(Dice& dice, Fault::Kind kind, const Scenario& scenario) {
  Fault fault{.kind = kind, .round = dice.Below(scenario.rounds)};
  if (kind == kFailConnects) {
    fault.round = dice.OneIn(3) ? fault.round : 0;  // Most pairs connect in the first.
    fault.number = dice.Between(2, 6);
  } else if (kind == kFailTransfers) {
    fault.number = dice.Pick({3, 10, 30});
  } else {
    // The last node talks to every other, whatever the work.
    const int last = scenario.nodes - 1;
    fault.node = dice.OneIn(8) ? last : dice.Below(last);
    fault.peer =
        fault.node != last && dice.OneIn(2) ? last : dice.Besides(fault.node, scenario.nodes);
    // The first round's events begin with those of connecting and loading.
    fault.number = dice.Below(fault.round == 0 ? 40 : dice.Pick({4, 12, 30}));
  }
  return fault;
}

void PlanFaults(Dice& dice, Scenario& scenario) {
  const int plan = dice.Below(8);
  if (plan == 0) return;
  for (int count = dice.Between(1, 3); count > 0; --count) {
    // Plans 1 and 2 spare every member, so the work must go on where it was.
    Fault::Kind kind = kBreak;
    if (plan == 3 && count == 1) {
      kind = dice.Pick({kPartition, kIsolate});
    } else if (plan > 2) {
      kind = dice.Pick({kFailConnects, kFailTransfers, kBreak, kKill, kRestart});
    }
    scenario.faults.push_back(MakeFault(dice, kind, scenario));
  }
  std::ranges::stable_sort(scenario.faults, {}, &Fault::round);
}

}  // namespace

Scenario Scenario::FromSeed(uint64_t seed) {
  using enum Work;
  Dice dice = Dice(seed).For(Topic::kScenario);
  Scenario scenario{
      .seed = seed,
      .work = dice.Pick(
          {kInference, kInference, kInference, kTraining, kAutograd, kRanks, kRanks, kChannels}),
      .nodes = dice.Pick({3, 3, 4, 4, 5}),
      .threads = dice.Pick({1, 1, 2, 3}),
      .window = dice.Pick({1, 2, 8, 256}),
      .inline_bytes = dice.Pick<size_t>({0, 64, 1024, 16384}),
      .max_steps_in_flight = dice.Pick({1, 3, 64, 64}),
      .fast_is_forced = dice.OneIn(8),
      .fast_has_link = !dice.OneIn(3),
      .fast_adopts = dice.OneIn(2),
      .fast_allocates = dice.OneIn(2),
      .slow_has_link = !dice.OneIn(3),
      .longest_delay_us = dice.Pick({0, 300, 1000, 4000}),
      .rounds = dice.Between(2, 3),
  };
  PlanFaults(dice, scenario);
  return scenario;
}

bool Scenario::has_short_timeouts() const {
  return std::ranges::any_of(faults, [](const Fault& fault) { return fault.kind >= kPartition; });
}

// The long one outlasts the watchdog, so a loss that only a heartbeat would reveal is a hang.
absl::Duration Scenario::peer_timeout() const {
  return has_short_timeouts() ? absl::Milliseconds(200) : absl::Hours(1);
}

std::vector<std::string> Scenario::transports() const {
  return fast_is_forced ? std::vector<std::string>{kFastTransport} : std::vector<std::string>();
}

int Scenario::deaths(int node) const {
  return static_cast<int>(std::ranges::count_if(faults, [node](const Fault& fault) {
    return fault.node == node && (fault.kind == kKill || fault.kind == kRestart);
  }));
}

std::string Scenario::Describe() const {
  std::string text = absl::StrFormat(
      "%s on %d nodes, for %d rounds; threads %d, window %d, inline bytes %d, steps in flight %d\n"
      "fast: forced %v, link %v, adoption %v, allocator %v; slow: link %v\n"
      "delays up to %d us; peer timeout %v\n",
      NameOf(work), nodes, rounds, threads, window, inline_bytes, max_steps_in_flight,
      fast_is_forced, fast_has_link, fast_adopts, fast_allocates, slow_has_link, longest_delay_us,
      peer_timeout());
  for (const Fault& fault : faults) {
    absl::StrAppendFormat(
        &text, "round %d: %s, %s\n", fault.round, NameOf(fault.kind),
        fault.kind < kBreak
            ? absl::StrFormat("one in %d", fault.number)
            : absl::StrFormat("at event %d of %d>%d", fault.number, fault.node, fault.peer));
  }
  return text;
}

std::string_view NameOf(Work work) {
  constexpr std::string_view kNames[] = {"inference", "training", "autograd", "ranks", "channels"};
  return kNames[static_cast<int>(work)];
}

std::string_view NameOf(Fault::Kind kind) {
  constexpr std::string_view kNames[] = {"failed connect", "failed transfer", "broken transport",
                                         "kill",           "restart",         "partition",
                                         "isolation"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace weft::simulation
