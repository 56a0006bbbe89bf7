#include "core/simulation/simulation.h"

#include <gtest/gtest.h>

#include <iostream>
#include <set>

#include "absl/strings/match.h"
#include "core/simulation/network/chaos_transport.h"
#include "core/transport/conformance/conformance.h"
#include "core/transport/registry.h"

namespace weft::simulation {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kSeeds = 240;
#else
constexpr int kSeeds = 400;
#endif

constexpr Work kWorks[] = {Work::kInference, Work::kTraining, Work::kAutograd, Work::kRanks,
                           Work::kChannels};

int64_t Count(const Tally& tally, std::string_view heading, std::string_view name = "") {
  int64_t total = 0;
  for (const auto& [key, count] : tally) {
    if (key.first == heading && (name.empty() || key.second == name)) total += count;
  }
  return total;
}

TEST(Simulation, SeedsKeepEveryInvariant) {
  const Tally tally =
      RunCampaign({.count = kSeeds}, [](const Verdict& failed) { ADD_FAILURE() << failed.report; });
  std::cout << FormatTally(tally);

  // The seeds are worth something only if they get work done, and get it into trouble.
  for (const char* what : {"step", "training step", "autograd pass", "collective", "loan"}) {
    EXPECT_GT(Count(tally, "right", what), 0) << what;
  }
  EXPECT_GT(Count(tally, "failed"), kSeeds / 2);
  EXPECT_GT(Count(tally, "stopped"), 0);
  for (int kind = 0; kind <= static_cast<int>(Fault::Kind::kIsolate); ++kind) {
    const std::string_view name = NameOf(static_cast<Fault::Kind>(kind));
    EXPECT_GT(Count(tally, "faults", name), 0) << name;
  }
}

TEST(Simulation, ASeedDecidesTheScenario) {
  std::set<std::string> scenarios;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    EXPECT_EQ(Scenario::FromSeed(seed).Describe(), Scenario::FromSeed(seed).Describe());
    scenarios.insert(Scenario::FromSeed(seed).Describe());
  }
  EXPECT_EQ(scenarios.size(), 100);
}

// Every tensor is fetched, so every workload meets the defect.
Verdict SimulateWith(Defect defect, Work work, const Patience& patience = {}) {
  Verdict verdict = Simulate(
      {.seed = 7, .work = work, .inline_bytes = 0, .rounds = 3, .defect = defect}, patience);
  EXPECT_EQ(Count(verdict.tally, "faults", "defect") > 0, defect != Defect::kNone);
  return verdict;
}

std::string_view BreachOf(const Verdict& verdict) {
  return verdict.violation ? NameOf(verdict.violation->breach) : "none";
}

TEST(Simulation, PassesASoundTransport) {
  for (const Work work : kWorks) {
    const Verdict verdict = SimulateWith(Defect::kNone, work);
    EXPECT_EQ(BreachOf(verdict), "none") << verdict.report;
    EXPECT_GT(Count(verdict.tally, "right"), 0) << NameOf(work);
  }
}

TEST(Simulation, CatchesACorruptByte) {
  for (const Work work : kWorks) {
    const Verdict verdict = SimulateWith(Defect::kCorruptsAByte, work);
    EXPECT_EQ(BreachOf(verdict), "wrong value") << verdict.report;
  }
}

TEST(Simulation, CatchesAnErrorThatNoFaultExplains) {
  for (const Work work : kWorks) {
    const Verdict verdict = SimulateWith(Defect::kFailsUnprovoked, work);
    EXPECT_EQ(BreachOf(verdict), "error with no fault") << verdict.report;
  }
}

TEST(Simulation, CatchesADroppedCompletion) {
  int named = 0;
  for (const Work work : kWorks) {
    const Verdict verdict = SimulateWith(Defect::kDropsADone, work);
    // It breaks connections, and the error from one of those may be the first to be seen.
    if (BreachOf(verdict) == "error with no fault") continue;
    EXPECT_EQ(BreachOf(verdict), "`done` did not fire once") << verdict.report;
    ++named;
  }
  EXPECT_GT(named, 0);
}

TEST(Simulation, CatchesATransferThatNeverEnds) {
  // On a busy machine, so little patience may run out before the first transfer.
  for (Patience patience = {.for_progress = absl::Milliseconds(200)};; patience.for_progress *= 2) {
    const Verdict verdict =
        Simulate({.inline_bytes = 0, .defect = Defect::kNeverFinishes}, patience);
    ASSERT_EQ(BreachOf(verdict), "hang") << verdict.report;
    if (Count(verdict.tally, "faults", "defect") > 0) break;
  }
}

TEST(Simulation, CatchesAPinThatIsLeftAndSaysHowToReplayIt) {
  const Verdict verdict = SimulateWith(Defect::kNeverReleases, Work::kInference,
                                       {.for_cleanup = absl::Milliseconds(200)});
  ASSERT_EQ(BreachOf(verdict), "leak") << verdict.report;
  for (const char* part : {"inference on 3 nodes", "fast release 0", " pins", "--first=7"}) {
    EXPECT_TRUE(absl::StrContains(verdict.report, part)) << part << " is not in " << verdict.report;
  }
}

// The chaos transports must be beyond blame. Each instance gets a machine of its own.
std::shared_ptr<TransportRegistry> ChaosRegistry() {
  static const auto* const scenario =
      new Scenario{.fast_adopts = true, .fast_allocates = true, .longest_delay_us = 300};
  static auto* const network = new Network(*scenario, *new Journal);
  static std::atomic<int> nodes = 0;
  auto registry = std::make_shared<TransportRegistry>();
  for (const auto& [name, wire] :
       {std::pair(kFastTransport, Wire::kFast), std::pair(kSlowTransport, Wire::kSlow)}) {
    const auto make = [wire](plugin::Environment& environment, auto* transport) {
      *transport = MakeChaosTransport({*network, network->AddMachine(nodes++), environment, wire});
      return plugin::Status();
    };
    registry->Add(name, 1, make).IgnoreError();  // Each case would say that it is missing.
  }
  return registry;
}

}  // namespace
}  // namespace weft::simulation

WEFT_CONFORMANCE_SUITE(Fast, {.transport = "fast",
                              .registry = weft::simulation::ChaosRegistry(),
                              .largest = 1 << 20,
                              .in_flight = 200});
WEFT_CONFORMANCE_SUITE(Slow, {.transport = "slow",
                              .registry = weft::simulation::ChaosRegistry(),
                              .largest = 1 << 20,
                              .in_flight = 200});
