// Runs a range of seeds, and prints what they did. The exit status is 1 if any failed.

#include <cstdint>
#include <ctime>
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/simulation/simulation.h"

ABSL_FLAG(uint64_t, first, 0, "The first seed");
ABSL_FLAG(uint64_t, count, 1000, "How many seeds");
ABSL_FLAG(int, repeat, 1, "Runs of each seed, since a replay does not repeat threads' timing");
ABSL_FLAG(int, jobs, weft::simulation::Campaign().jobs, "Seeds at once");
ABSL_FLAG(absl::Duration, patience, weft::simulation::Patience().for_progress,
          "How long to wait before calling something a hang or a leak");

int main(int argc, char** argv) {
  namespace simulation = weft::simulation;
  const bool has_operands = absl::ParseCommandLine(argc, argv).size() > 1;
  const absl::Duration patience = absl::GetFlag(FLAGS_patience);
  const simulation::Campaign campaign{.first = absl::GetFlag(FLAGS_first),
                                      .count = absl::GetFlag(FLAGS_count),
                                      .repeat = absl::GetFlag(FLAGS_repeat),
                                      .jobs = absl::GetFlag(FLAGS_jobs),
                                      .patience = {patience, patience}};
  if (has_operands || campaign.count == 0 || campaign.repeat < 1 || campaign.jobs < 1 ||
      patience < absl::Seconds(2)) {
    std::cerr << "usage: simulate [--first=SEED] [--count=N] [--repeat=N] [--jobs=N] "
                 "[--patience=60s]\nEach N is at least 1, and the patience at least 2s.\n";
    return 2;
  }

  const absl::Time start = absl::Now();
  bool failed = false;
  const simulation::Tally tally =
      simulation::RunCampaign(campaign, [&](const simulation::Verdict& verdict) {
        failed = true;
        std::cout << verdict.report << std::endl;
      });
  std::cout << simulation::FormatTally(tally)
            << absl::StrFormat("%s in %.1f s, with %.1f s of CPU time\n",
                               failed ? "FAILED" : "passed",
                               absl::ToDoubleSeconds(absl::Now() - start),
                               static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  return failed ? 1 : 0;
}
