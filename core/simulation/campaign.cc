// Many seeds at once.

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/simulation/simulation.h"

namespace weft::simulation {
namespace {

constexpr int kMostJobs = 64;
constexpr int kMostFailures = 5;

// While it lives, a crash prints the seeds that were running, and then takes its usual course.
class CrashNote {
 public:
  CrashNote() {
    struct sigaction action = {};
    action.sa_handler = OnSignal;
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous_[i]);
  }
  ~CrashNote() { Restore(); }
  CrashNote(const CrashNote&) = delete;
  CrashNote& operator=(const CrashNote&) = delete;

  static void Begin(int job, uint64_t seed) { running_[job] = seed + 1; }
  static void End(int job) { running_[job] = 0; }

 private:
  static constexpr std::array kSignals = {SIGABRT, SIGSEGV, SIGBUS};

  static void Restore() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  }

  static void OnSignal(int signal) {
    constexpr std::string_view kBefore = "a seed that was running: ";
    for (const std::atomic<uint64_t>& job : running_) {
      const uint64_t running = job;
      if (running == 0) continue;
      std::array<char, 64> line;
      char* end = std::ranges::copy(kBefore, line.data()).out;
      end = std::to_chars(end, &line.back(), running - 1).ptr;
      *end++ = '\n';
      if (write(STDERR_FILENO, line.data(), end - line.data()) < 0) break;
    }
    Restore();
    if (signal == SIGABRT) raise(signal);  // A fault comes again by itself.
  }

  static inline std::array<struct sigaction, kSignals.size()> previous_;
  static inline std::array<std::atomic<uint64_t>, kMostJobs> running_;  // Each seed, plus 1.
};

}  // namespace

Tally RunCampaign(const Campaign& campaign, const std::function<void(const Verdict&)>& on_failure) {
  const CrashNote note;
  std::atomic<uint64_t> next = 0;
  std::atomic<int> failures = 0;
  std::mutex mutex;
  Tally total;
  const auto work = [&](int job) {
    for (uint64_t run = next++; run / campaign.repeat < campaign.count; run = next++) {
      if (failures >= kMostFailures) return;
      const uint64_t seed = campaign.first + (run / campaign.repeat);
      CrashNote::Begin(job, seed);
      const Verdict verdict = Simulate(Scenario::FromSeed(seed), campaign.patience);
      CrashNote::End(job);
      const std::lock_guard lock(mutex);
      for (const auto& [key, count] : verdict.tally) total[key] += count;
      if (!verdict.violation) continue;
      ++failures;
      ++total[{"VIOLATIONS", std::string(NameOf(verdict.violation->breach))}];
      on_failure(verdict);
    }
  };
  std::vector<std::thread> threads;
  for (int job = 0; job < std::min(campaign.jobs, kMostJobs); ++job)
    threads.emplace_back(work, job);
  for (std::thread& thread : threads) thread.join();
  return total;
}

std::string FormatTally(const Tally& tally) {
  std::string text;
  for (const char* heading : {"seeds", "faults", "right", "stopped", "failed", "VIOLATIONS"}) {
    int64_t total = 0;
    std::vector<std::string> parts;
    for (const auto& [key, count] : tally) {
      if (key.first != heading) continue;
      total += count;
      parts.push_back(absl::StrFormat("%s %d", key.second, count));
    }
    if (total == 0) continue;
    absl::StrAppendFormat(&text, "%-10s %7d  (%s)\n", heading, total, absl::StrJoin(parts, ", "));
  }
  return text;
}

}  // namespace weft::simulation
