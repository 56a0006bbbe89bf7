// Reads a process's place in its job from the variables of whatever started it. See docs/groups.md.

#ifndef CORE_SESSION_LAUNCHER_PLACEMENT_H_
#define CORE_SESSION_LAUNCHER_PLACEMENT_H_

#include <array>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/session/group/address.h"
#include "core/session/launcher/variables.h"

namespace weft::internal {

// `weft launch` clears these, or its ranks would take themselves for those of an outer job.
inline constexpr std::array kOuterJobVariables = {"WEFT_LAUNCHER", "WEFT_MASTER_ADDR",
                                                  "WEFT_MASTER_PORT", "TORCHELASTIC_RUN_ID"};

struct Placement {
  // Whether the launcher says that it has put ranks on other machines.
  bool spans_machines() const { return local_size.value_or(size) < size; }

  int rank = 0;
  int size = 1;
  // Among the ranks on this machine, if the launcher says.
  std::optional<int> local_rank;
  std::optional<int> local_size;

  // Where rank 0 listens.
  HostPort master;
  // How `master` was arrived at, and how to change it. Empty if the user gave it.
  std::string advice;
  // The master's name may not resolve until some time after its rank has started.
  bool name_comes_late = false;
  // This process's parent may have given each rank a part of its own cores.
  bool may_be_bound = false;
};

// Of nested launchers, it follows the innermost. Every error is InvalidArgument.
absl::StatusOr<Placement> FindPlacement(const Variables& variables = {});

// For programs that can also run alone: the job's size, or 1 if this process is no rank.
absl::StatusOr<int> CountLaunchedRanks(const Variables& variables = {});

}  // namespace weft::internal

#endif  // CORE_SESSION_LAUNCHER_PLACEMENT_H_
