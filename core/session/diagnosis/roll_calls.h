#ifndef CORE_SESSION_DIAGNOSIS_ROLL_CALLS_H_
#define CORE_SESSION_DIAGNOSIS_ROLL_CALLS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "absl/time/time.h"
#include "core/base/future.h"
#include "core/base/timer.h"
#include "core/session/diagnosis/activity.h"

namespace weft::internal {

// Collects members' answers to the question of what they are doing. The caller does the asking.
// Hold it in a shared_ptr. Thread-safe; callbacks run with no lock held.
class RollCalls : public std::enable_shared_from_this<RollCalls> {
 public:
  // A member that takes longer counts as silent. An answer needs no thread of its program's.
  static constexpr absl::Duration kPatience = absl::Seconds(1);

  struct Call {
    uint64_t id = 0;
    Future<Activities> answers;  // It never fails.
  };

  ~RollCalls() { CloseAll(); }

  // The call closes when all of `ranks` have answered, or after kPatience.
  Call Open(std::span<const int> ranks, Timer& timer);
  // An answer that is late, repeated or unasked for is ignored.
  void Answer(uint64_t id, int rank, Activity activity);
  void CloseAll();

 private:
  struct Pending {
    Promise<Activities> promise;
    Activities answers;
    size_t missing = 0;
  };

  void Close(uint64_t id);

  std::mutex mutex_;
  std::map<uint64_t, Pending> pending_;
  uint64_t last_id_ = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_DIAGNOSIS_ROLL_CALLS_H_
