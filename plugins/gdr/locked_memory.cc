#include "plugins/gdr/locked_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/str_cat.h"

namespace weft::plugin::gdr {
namespace {

bool IsExempt() {
  // The capability counts only in the first user namespace, which maps every id.
  uint64_t inside = 0, outside = 0, count = 0;
  if (std::ifstream("/proc/self/uid_map") >> inside >> outside >> count && count != UINT32_MAX) {
    return false;
  }
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1) != 0;
}

}  // namespace

std::optional<uint64_t> LockedMemoryLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || IsExempt()) {
    return std::nullopt;
  }
  return limit.rlim_cur;
}

Budget MakeBudget(const Settings& settings, std::optional<uint64_t> limit, uint64_t machine_bytes) {
  Budget budget = {.staging = settings.staging_bytes / 2,
                   .arenas = settings.arena_limit_bytes.value_or(machine_bytes / 4)};
  if (!limit) return budget;
  budget.staging = std::max(std::min(budget.staging, *limit / 16), kMinStagingBytes / 2);
  const uint64_t kept = std::min(*limit / 4 * 3, 256 * kMiB + 2 * budget.staging);
  budget.arenas = std::min(budget.arenas, *limit - kept);
  return budget;
}

std::string DescribeSize(uint64_t bytes) {
  if (bytes >= kMiB) return absl::StrCat(bytes / kMiB, " MiB");
  return bytes >= kKiB ? absl::StrCat(bytes / kKiB, " KiB") : absl::StrCat(bytes, " bytes");
}

std::string DescribeLimit(uint64_t limit) {
  return absl::StrCat("`ulimit -l` is ", DescribeSize(limit), ", so raise it");
}

}  // namespace weft::plugin::gdr
