#ifndef CORE_SIMULATION_JOURNAL_H_
#define CORE_SIMULATION_JOURNAL_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"

namespace weft::simulation {

// The ways in which a seed can fail.
enum class Breach : uint8_t {
  kWrongValue,
  kHang,
  kUnprovokedError,  // An operation failed before any fault.
  kNoRecovery,       // Work kept failing after the last fault.
  kDoneNotOnce,
  kLeak,
  kExportChanged,  // An adopted tensor was changed, or taken back, while it was in use.
};

std::string_view NameOf(Breach breach);

struct Violation {
  Breach breach;
  std::string detail;
};

// How often things happened, by a heading and a name: {"faults", "kill"}.
using Tally = std::map<std::pair<std::string, std::string>, int64_t>;

// The record of one seed's run. Thread-safe.
class Journal {
 public:
  void Note(std::string event);
  // Notes an event which shows that the work is not stuck.
  void NoteProgress(std::string event);
  void Count(std::string_view heading, std::string_view name);
  // The first one sticks.
  void Violate(Breach breach, std::string detail);

  absl::Duration time_since_progress() const;
  std::optional<Violation> violation() const;
  Tally tally() const;
  // A line for each event, up to the violation.
  std::string log() const;

 private:
  using Clock = std::chrono::steady_clock;

  const Clock::time_point start_ = Clock::now();

  mutable std::mutex mutex_;
  Clock::time_point progress_ = start_;
  std::vector<std::pair<Clock::time_point, std::string>> events_;
  Tally tally_;
  std::optional<Violation> violation_;
};

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_JOURNAL_H_
