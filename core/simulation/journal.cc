#include "core/simulation/journal.h"

#include "absl/strings/str_format.h"

namespace weft::simulation {

std::string_view NameOf(Breach breach) {
  constexpr std::string_view kNames[] = {"wrong value",
                                         "hang",
                                         "error with no fault",
                                         "no recovery",
                                         "`done` did not fire once",
                                         "leak",
                                         "export changed"};
  return kNames[static_cast<int>(breach)];
}

void Journal::Note(std::string event) {
  const std::lock_guard lock(mutex_);
  if (!violation_) events_.emplace_back(Clock::now(), std::move(event));
}

void Journal::NoteProgress(std::string event) {
  Note(std::move(event));
  const std::lock_guard lock(mutex_);
  progress_ = Clock::now();
}

void Journal::Count(std::string_view heading, std::string_view name) {
  const std::lock_guard lock(mutex_);
  ++tally_[{std::string(heading), std::string(name)}];
}

void Journal::Violate(Breach breach, std::string detail) {
  const std::lock_guard lock(mutex_);
  if (!violation_) violation_ = {breach, std::move(detail)};
}

absl::Duration Journal::time_since_progress() const {
  const std::lock_guard lock(mutex_);
  return absl::FromChrono(Clock::now() - progress_);
}

std::optional<Violation> Journal::violation() const {
  const std::lock_guard lock(mutex_);
  return violation_;
}

Tally Journal::tally() const {
  const std::lock_guard lock(mutex_);
  return tally_;
}

std::string Journal::log() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const auto& [time, event] : events_) {
    absl::StrAppendFormat(&text, "%10.3f ms  %s\n",
                          absl::ToDoubleMilliseconds(absl::FromChrono(time - start_)), event);
  }
  return text;
}

}  // namespace weft::simulation
