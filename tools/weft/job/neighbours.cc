#include "tools/weft/job/neighbours.h"

#include <sys/utsname.h>

#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "core/session/launcher/machine.h"

namespace weft::cli {

Site Site::OfThisProcess() {
  // Machines may have one name, and containers, which get cores and GPUs of their own, one kernel.
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  utsname names{};
  uname(&names);
  Site site = {.machine = {}, .cpus = internal::AffinityOf()};
  (boot + names.nodename).copy(site.machine.data(), site.machine.size());
  return site;
}

Neighbours Neighbours::Among(std::span<const Site> sites, int rank) {
  Neighbours neighbours;
  for (int other = 0; other < std::ssize(sites); ++other) {
    if (sites[other].machine != sites[rank].machine) continue;
    cpu_set_t shared;
    CPU_AND(&shared, &sites[other].cpus, &sites[rank].cpus);
    if (other < rank) ++neighbours.before;
    if (CPU_COUNT(&shared) > 0) ++neighbours.on_own_cpus;
  }
  return neighbours;
}

absl::StatusOr<Neighbours> Neighbours::Find(const Group& group) {
  const Site own = Site::OfThisProcess();
  WEFT_ASSIGN_OR_RETURN(const Tensor bytes, Tensor::FromBytes(DType::kUint8, {int64_t{sizeof(own)}},
                                                              std::as_bytes(std::span(&own, 1))));
  WEFT_ASSIGN_OR_RETURN(const Tensor all, group.AllGather(bytes).Await());
  std::vector<Site> sites(group.size());
  std::memcpy(sites.data(), all.data<char>(), sites.size() * sizeof(Site));
  return Among(sites, group.rank());
}

}  // namespace weft::cli
