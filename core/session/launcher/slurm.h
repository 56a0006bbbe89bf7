// Slurm's compressed lists. Both functions give nothing for one that is malformed.

#ifndef CORE_SESSION_LAUNCHER_SLURM_H_
#define CORE_SESSION_LAUNCHER_SLURM_H_

#include <optional>
#include <string>
#include <string_view>

namespace weft::internal {

// "n01" for "n[01-03,7],m5", and "r1n5" for "r[1-2]n[5-8]".
std::optional<std::string> FirstSlurmNode(std::string_view nodes);

// Entry number `node`, from 0, of a list such as "2(x3),1", which stands for 2, 2, 2, 1.
std::optional<int> TasksOnSlurmNode(std::string_view counts, int node);

}  // namespace weft::internal

#endif  // CORE_SESSION_LAUNCHER_SLURM_H_
