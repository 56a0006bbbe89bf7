// What a rank's Placement means for the machine that it is on.

#ifndef CORE_SESSION_LAUNCHER_MACHINE_H_
#define CORE_SESSION_LAUNCHER_MACHINE_H_

#include <sched.h>
#include <sys/types.h>

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/session/launcher/placement.h"

namespace weft::internal {

struct OwnHost {
  // What other ranks dial to reach a listener that gives its address as `bound`.
  std::string AddressOf(std::string_view bound) const;

  std::string listen;
  std::string dialled;
};

// Waits for up to `patience` for a master's name that comes late.
absl::StatusOr<OwnHost> FindOwnHost(const Placement& place, absl::Duration patience);

// The CPUs that process `pid`, or this one, may run on. All, if that cannot be learned.
cpu_set_t AffinityOf(pid_t pid = 0);

// How many ranks, this one included, should be expected to share this one's CPUs.
int RanksOnOwnCpus(const Placement& place, const cpu_set_t& own, const cpu_set_t& parents);

}  // namespace weft::internal

#endif  // CORE_SESSION_LAUNCHER_MACHINE_H_
