// Registered memory counts against `ulimit -l`, which is often only 8 MiB.

#ifndef PLUGINS_GDR_LOCKED_MEMORY_H_
#define PLUGINS_GDR_LOCKED_MEMORY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "plugins/gdr/settings.h"

namespace weft::plugin::gdr {

// Empty if there is none, or this process is exempt.
std::optional<uint64_t> LockedMemoryLimit();

// How many bytes each use may register.
struct Budget {
  uint64_t staging = 0;  // In each direction.
  uint64_t arenas = 0;
};

// Arenas only save a copy, so they leave room for staging and for peers that are yet to connect.
Budget MakeBudget(const Settings& settings, std::optional<uint64_t> limit, uint64_t machine_bytes);

std::string DescribeSize(uint64_t bytes);
std::string DescribeLimit(uint64_t limit);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_LOCKED_MEMORY_H_
