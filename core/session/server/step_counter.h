#ifndef CORE_SESSION_SERVER_STEP_COUNTER_H_
#define CORE_SESSION_SERVER_STEP_COUNTER_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "core/session/server/snapshot.h"

namespace weft::internal {

// Keeps a worker's StepTotals. Thread-safe, and takes no lock.
class StepCounter {
 public:
  void AddFailure() { failed_.fetch_add(1, std::memory_order_relaxed); }

  void AddSuccess(std::chrono::nanoseconds time) {
    const auto& bounds = StepTotals::kBucketSeconds;
    const double seconds = std::chrono::duration<double>(time).count();
    const auto bucket = std::ranges::lower_bound(bounds, seconds) - bounds.begin();
    buckets_[bucket].fetch_add(1, std::memory_order_relaxed);
    nanoseconds_.fetch_add(time.count(), std::memory_order_relaxed);
  }

  StepTotals totals() const {
    StepTotals totals{.failed = failed_, .time = absl::Nanoseconds(nanoseconds_.load())};
    for (size_t i = 0; i < buckets_.size(); ++i) {
      totals.buckets[i] = buckets_[i];
      totals.succeeded += totals.buckets[i];
    }
    return totals;
  }

 private:
  std::atomic<uint64_t> failed_ = 0;
  std::atomic<uint64_t> nanoseconds_ = 0;
  std::array<std::atomic<uint64_t>, StepTotals::kBucketSeconds.size() + 1> buckets_{};
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_STEP_COUNTER_H_
