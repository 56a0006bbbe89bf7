// Turns a comm::Group's waiting keys into what people call them.

#ifndef CORE_SESSION_DIAGNOSIS_GROUP_WAITS_H_
#define CORE_SESSION_DIAGNOSIS_GROUP_WAITS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/comm/group.h"
#include "core/session/diagnosis/activity.h"

namespace weft::internal {

// What errors call a wait's tensor, or its collective if `collective` holds the index of one. Empty
// if the wait holds up nothing of interest.
using WaitNamer =
    absl::FunctionRef<std::string(const comm::Wait& wait, std::optional<uint32_t> collective)>;

// For Activity::waits. Receives come before sends, and earlier keys before later ones.
std::map<int, Activity::Wait> WaitsOf(std::vector<comm::Wait> waits, WaitNamer name);

inline std::map<int, Activity::Wait> WaitsOf(const comm::Group& group, WaitNamer name) {
  return WaitsOf(group.Waits(), name);
}

}  // namespace weft::internal

#endif  // CORE_SESSION_DIAGNOSIS_GROUP_WAITS_H_
