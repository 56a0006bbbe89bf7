#ifndef CORE_TRANSPORT_CONFORMANCE_SCORECARD_H_
#define CORE_TRANSPORT_CONFORMANCE_SCORECARD_H_

#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "core/transport/conformance/side.h"
#include "core/transport/conformance/subject.h"

namespace weft::conformance {

// Makes one result of what the two sides report about a case. Thread-safe.
class Scorecard {
 public:
  explicit Scorecard(std::string_view name) : name_(name) {}

  // Only a side's first fault is kept, as the others mostly follow from it.
  void Fault(Role role, std::string_view fault);
  void End(Role role, Ending ending);

  bool has_faults() const;
  bool has_ended(Role role) const;
  CaseResult Result() const;

 private:
  struct Entry {
    std::optional<std::string> fault;
    std::optional<Ending> ending;
  };

  const std::string name_;
  const absl::Time start_ = SteadyNow();
  mutable std::mutex mutex_;
  Entry sides_[2];
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_SCORECARD_H_
