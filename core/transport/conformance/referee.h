#ifndef CORE_TRANSPORT_CONFORMANCE_REFEREE_H_
#define CORE_TRANSPORT_CONFORMANCE_REFEREE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace weft::conformance {

// Hears of each promise that a transport breaks, and knows which it has yet to keep. Thread-safe.
class Referee {
 public:
  using Listener = std::function<void(const std::string& fault)>;

  // `patience` is how long any one wait may take.
  Referee(absl::Duration patience, Listener listener)
      : patience_(patience), listener_(std::move(listener)) {}

  // For a TestHost or an Outcome that is given no other. It aborts the program at a fault, unless
  // the target `test_host` has replaced it with one that fails the current test.
  static std::shared_ptr<Referee>& Default();

  absl::Duration patience() const { return patience_; }

  template <typename... Parts>
  void Fault(const Parts&... parts) {
    Report(absl::StrCat(parts...));
  }
  bool has_faulted() const;

  // Notes that `what` has begun, until Close gets the result.
  uint64_t Open(const char* what);
  void Close(uint64_t ticket);
  // The oldest thing that is still open, if it has been for at least `age`.
  std::optional<std::string> Overdue(absl::Duration age = absl::ZeroDuration()) const;

 private:
  struct Promise {
    const char* what;
    absl::Time since;
  };

  void Report(const std::string& fault);

  const absl::Duration patience_;
  const Listener listener_;
  mutable std::mutex mutex_;
  bool has_faulted_ = false;
  uint64_t last_ticket_ = 0;
  std::map<uint64_t, Promise> open_;
};

// The time on a clock that is never set, so that an emulated guest's first NTP step fails nothing.
absl::Time SteadyNow();

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_REFEREE_H_
