// How the ranks on one machine share it.

#ifndef TOOLS_WEFT_JOB_NEIGHBOURS_H_
#define TOOLS_WEFT_JOB_NEIGHBOURS_H_

#include <sched.h>

#include <array>
#include <span>

#include "absl/status/statusor.h"
#include "core/tensorweft.h"

namespace weft::cli {

// Where a rank runs. It crosses between ranks as plain bytes.
struct Site {
  static Site OfThisProcess();

  std::array<char, 128> machine;
  cpu_set_t cpus;
};

struct Neighbours {
  static Neighbours Among(std::span<const Site> sites, int rank);
  // A collective. Launchers do not say which cores they gave whom, so the ranks compare.
  static absl::StatusOr<Neighbours> Find(const Group& group);

  int before = 0;       // Lower ranks on this machine.
  int on_own_cpus = 0;  // Ranks that may run on one of this rank's CPUs, itself included.
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_JOB_NEIGHBOURS_H_
