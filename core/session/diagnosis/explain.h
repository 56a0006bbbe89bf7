// Finds out from what members are doing who holds the others up, and says so.

#ifndef CORE_SESSION_DIAGNOSIS_EXPLAIN_H_
#define CORE_SESSION_DIAGNOSIS_EXPLAIN_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/session/diagnosis/activity.h"

namespace weft::internal {

struct Naming {
  std::string_view noun;                         // "worker" or "rank".
  absl::FunctionRef<std::string(int)> describe;  // With its address.
};

// Says why the members in `late` have not finished, in one line whose length is bounded whatever
// their number. The culprit comes first, and what the others are doing follows:
//
//   rank 2 (192.0.2.9:7070) never called barrier. Meanwhile ranks 0, 1 are waiting for rank 2 to
//   call barrier
//
// It follows the waits from `late`. Among the members that it reaches, it blames the first of these
// that exists: those that are silent; those that are awaited but do nothing; busy ones that are
// awaited; other busy ones; a cycle. A wait for a rank that `members` lacks leads nowhere.
std::string ExplainDelay(const Activities& members, std::span<const int> late,
                         const Naming& naming);

// What follows "it is" for one member, as in `waiting for "h" from worker 0`.
std::string DescribeActivity(const Activity& activity, const Naming& naming);

}  // namespace weft::internal

#endif  // CORE_SESSION_DIAGNOSIS_EXPLAIN_H_
