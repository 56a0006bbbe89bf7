#include "core/transport/conformance/scorecard.h"

#include <utility>

namespace weft::conformance {

void Scorecard::Fault(Role role, std::string_view fault) {
  const std::lock_guard lock(mutex_);
  std::optional<std::string>& first = sides_[static_cast<int>(role)].fault;
  if (!first) first = fault;
}

void Scorecard::End(Role role, Ending ending) {
  const std::lock_guard lock(mutex_);
  sides_[static_cast<int>(role)].ending = std::move(ending);
}

bool Scorecard::has_faults() const {
  const std::lock_guard lock(mutex_);
  return sides_[0].fault || sides_[1].fault;
}

bool Scorecard::has_ended(Role role) const {
  const std::lock_guard lock(mutex_);
  return sides_[static_cast<int>(role)].ending.has_value();
}

CaseResult Scorecard::Result() const {
  using enum CaseResult::Verdict;
  const std::lock_guard lock(mutex_);
  const auto& [a, b] = sides_;
  const auto both = [this](Ending::Kind kind) {
    return sides_[0].ending.value_or(Ending()).kind == kind &&
           sides_[1].ending.value_or(Ending()).kind == kind;
  };
  CaseResult result = {name_, kFailed, "", SteadyNow() - start_};
  if (a.fault && a.fault == b.fault) {
    result.reason = "both sides: " + *a.fault;
  } else if (a.fault || b.fault) {
    if (a.fault) result.reason = "side a: " + *a.fault;
    if (b.fault) absl::StrAppend(&result.reason, a.fault ? "; " : "", "side b: ", *b.fault);
  } else if (both(Ending::Kind::kFinished)) {
    result.verdict = kPassed;
  } else if (both(Ending::Kind::kSkipped)) {
    result.verdict = kSkipped;
    result.reason = a.ending->reason;
  } else {
    result.reason = "one side ended before the other; do their transports' capabilities differ?";
  }
  return result;
}

}  // namespace weft::conformance
