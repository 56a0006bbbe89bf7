#include "core/simulation/simulation.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/simulation/workloads/workload.h"

namespace weft::simulation {
namespace {

// News of a loss may still be on its way when the faults stop, and fail the first try.
constexpr int kTriesAfterFaults = 3;
constexpr int kTriesWithShortTimeouts = 100;

std::unique_ptr<Workload> MakeWorkload(Trial& trial) {
  constexpr std::unique_ptr<Workload> (*kMakers[])(Trial&) = {
      MakeInference, MakeTraining, MakeAutograd, MakeRanks, MakeChannels};
  return kMakers[static_cast<int>(trial.scenario().work)](trial);
}

// Takes a Trial through its rounds.
class Director {
 public:
  Director(Trial& trial, absl::Duration patience) : trial_(trial), patience_(patience) {}

  void Run() {
    workload_ = MakeWorkload(trial_);
    int round = 0;
    while (round < trial_.scenario().rounds && is_sound()) Play(round++);
    if (is_sound()) Recover(round);
    if (is_sound()) {
      workload_->Finish();
      AwaitNothing("still connected", [this] { return workload_->Leftovers(); });
      AwaitNothing("still connected", [this] { return HeldMemory(); });
    }
    if (!is_sound()) trial_.network().KillAll();
    trial_.journal().NoteProgress("shutting down");
    workload_.reset();
    AwaitNothing("after shutting down", [this] {
      return trial_.network().census().transports > 0 ? "a transport" : HeldMemory();
    });
  }

 private:
  bool is_sound() { return !trial_.journal().violation(); }

  // Returns whether all went well.
  bool Play(int round) {
    const int failures = trial_.failures();
    trial_.journal().NoteProgress(absl::StrCat("round ", round));
    trial_.network().BeginRound(round);
    workload_->Play(Dice(trial_.scenario().seed).For(Topic::kRound, round));
    trial_.network().EndRound();
    if (trial_.failures() == failures) return true;
    if (trial_.may_have_lost_a_member()) workload_->Reset();
    return false;
  }

  void Recover(int round) {
    AwaitNothing("after the faults",
                 [this] { return trial_.network().IsSettled() ? "" : "a broken connection"; });
    const int tries =
        trial_.scenario().has_short_timeouts() ? kTriesWithShortTimeouts : kTriesAfterFaults;
    for (int i = 0; i < tries && is_sound(); ++i) {
      if (Play(round + i)) return;
    }
    trial_.journal().Violate(Breach::kNoRecovery, trial_.last_failure());
  }

  std::string HeldMemory() {
    const uint64_t bytes = trial_.bytes_in_use();
    return bytes > 0 ? absl::StrCat(bytes, " bytes of the caller's tensors")
                     : trial_.network().HeldMemory();
  }

  // Memory comes back some time after the operations that used it have ended.
  void AwaitNothing(std::string_view when, absl::FunctionRef<std::string()> leftovers) {
    absl::Duration waited;
    for (std::string left = leftovers(); !left.empty(); left = leftovers()) {
      const std::string detail = absl::StrCat(when, ": ", left);
      if (waited >= patience_) return trial_.journal().Violate(Breach::kLeak, detail);
      trial_.journal().NoteProgress(detail);
      const absl::Duration pause = std::clamp(waited, absl::Microseconds(500), absl::Seconds(1));
      absl::SleepFor(pause);
      waited += pause;
    }
  }

  Trial& trial_;
  const absl::Duration patience_;
  std::unique_ptr<Workload> workload_;
};

std::string Report(Trial& trial, const Violation& violation) {
  const uint64_t seed = trial.scenario().seed;
  return absl::StrFormat(
      "=== seed %d\n%s%s=== seed %d failed: %s: %s\n"
      "Replay its work, delays and faults, but not its threads' timing, with:\n"
      "  tools/bazel run //core/simulation:simulate -- --first=%d --count=1 --repeat=100\n",
      seed, trial.scenario().Describe(), trial.journal().log(), seed, NameOf(violation.breach),
      violation.detail, seed);
}

// Returns false if the run stops making progress. It counts its own wake-ups, so that time in which
// the whole process was stopped is not held against the run.
bool Watch(const std::future<void>& run, const Journal& journal, absl::Duration patience) {
  constexpr int kSlices = 10;
  const absl::Duration slice = patience / kSlices;
  for (int idle = 0; idle < kSlices; idle = journal.time_since_progress() < slice ? 0 : idle + 1) {
    if (run.wait_for(absl::ToChronoNanoseconds(slice)) == std::future_status::ready) return true;
  }
  return false;
}

}  // namespace

Verdict Simulate(const Scenario& scenario, const Patience& patience) {
  auto trial = std::make_unique<Trial>(scenario);
  Journal& journal = trial->journal();
  journal.Count("seeds", NameOf(scenario.work));
  std::future<void> run =
      std::async(std::launch::async, [&] { Director(*trial, patience.for_cleanup).Run(); });
  if (!Watch(run, journal, patience.for_progress)) {
    journal.Violate(Breach::kHang, absl::StrFormat("nothing ended for %v", patience.for_progress));
    trial->network().KillAll();
    if (!Watch(run, journal, Patience().for_progress)) {
      std::cerr << Report(*trial, *journal.violation());
      LOG(FATAL) << "seed " << scenario.seed << " hangs even with every machine dead";
    }
  }
  run.get();

  Verdict verdict{.tally = journal.tally(), .violation = journal.violation()};
  if (verdict.violation) verdict.report = Report(*trial, *verdict.violation);
  // A transport that has leaked may yet use the network.
  if (trial->network().census().transports > 0) static_cast<void>(trial.release());
  return verdict;
}

}  // namespace weft::simulation
