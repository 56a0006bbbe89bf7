#include "core/transport/conformance/referee.h"

#include <chrono>

#include "absl/log/log.h"

namespace weft::conformance {

std::shared_ptr<Referee>& Referee::Default() {
  static auto* const referee = new std::shared_ptr(std::make_shared<Referee>(
      absl::Minutes(1), [](const std::string& fault) { LOG(FATAL) << fault; }));
  return *referee;
}

void Referee::Report(const std::string& fault) {
  listener_(fault);
  const std::lock_guard lock(mutex_);
  has_faulted_ = true;
}

bool Referee::has_faulted() const {
  const std::lock_guard lock(mutex_);
  return has_faulted_;
}

uint64_t Referee::Open(const char* what) {
  const std::lock_guard lock(mutex_);
  open_[++last_ticket_] = {what, SteadyNow()};
  return last_ticket_;
}

void Referee::Close(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  open_.erase(ticket);
}

std::optional<std::string> Referee::Overdue(absl::Duration age) const {
  const std::lock_guard lock(mutex_);
  if (open_.empty() || SteadyNow() - open_.begin()->second.since < age) return std::nullopt;
  return open_.begin()->second.what;
}

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace weft::conformance
