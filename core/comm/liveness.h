#ifndef CORE_COMM_LIVENESS_H_
#define CORE_COMM_LIVENESS_H_

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "absl/time/time.h"

namespace weft::comm {

// The time since some fixed point, by a clock that is never set.
inline absl::Duration MonotonicTime() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// Decides when a silent peer is lost. Time in which this process did not run is not held against
// the peer, whose heartbeats may be waiting unread. Not thread-safe.
class Liveness {
 public:
  Liveness(absl::Duration timeout, absl::Duration now)
      : timeout_(timeout), last_check_(now), last_heard_(now) {}

  // How often to send a heartbeat, and to call IsLost.
  absl::Duration interval() const { return IntervalFor(timeout_); }
  static absl::Duration IntervalFor(absl::Duration timeout) {
    return std::min(timeout / 10, absl::Seconds(1));
  }

  // `heard` is when the peer's latest message came.
  bool IsLost(absl::Duration now, absl::Duration heard) {
    if (heard > last_heard_) {
      last_heard_ = last_check_ = heard;
      silence_ = absl::ZeroDuration();
    }
    silence_ += std::min(now - last_check_, 2 * interval());
    last_check_ = now;
    return silence_ >= timeout_;
  }

 private:
  absl::Duration timeout_;
  absl::Duration last_check_;
  absl::Duration last_heard_;
  absl::Duration silence_;
};

// Decides when a link has been cut without a word, while heartbeats still come. Time in which
// either host was not polling is not held against the link: a slow callback stops it just as well.
// Not thread-safe.
class LinkWatch {
 public:
  explicit LinkWatch(absl::Duration timeout = absl::Seconds(1))
      : patience_(timeout / Liveness::IntervalFor(timeout)) {}

  // Call it once for each heartbeat that is sent. `sent` counts our messages, and `delivered` those
  // that the peer says it has had. True once one has been overdue for the whole timeout.
  bool IsCut(uint64_t sent, uint64_t delivered, bool both_polled) {
    if (delivered != delivered_ || delivered >= sent_) {
      strikes_ = 0;
    } else if (both_polled) {
      ++strikes_;
    }
    sent_ = sent;
    delivered_ = delivered;
    return strikes_ >= patience_;
  }

 private:
  int64_t patience_;  // In heartbeats.
  int64_t strikes_ = 0;
  uint64_t sent_ = 0;
  uint64_t delivered_ = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_LIVENESS_H_
