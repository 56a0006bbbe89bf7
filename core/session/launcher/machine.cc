#include "core/session/launcher/machine.h"

#include <algorithm>
#include <cstring>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/wait_hook.h"

namespace weft::internal {
namespace {

constexpr absl::Duration kBetweenLookups = absl::Milliseconds(250);

absl::StatusOr<std::string> AwaitRoute(const HostPort& master, absl::Duration patience) {
  absl::StatusOr<std::string> own = OwnHostTowards(master);
  if (own.ok() || patience <= absl::ZeroDuration()) return own;
  const auto retry = [&](absl::Duration slice) {
    absl::SleepFor(std::min(slice, kBetweenLookups));
    own = OwnHostTowards(master);
    return own.ok();
  };
  WEFT_RETURN_IF_ERROR(WaitInterruptibly(patience, retry).status());
  return own;
}

}  // namespace

std::string OwnHost::AddressOf(std::string_view bound) const {
  return absl::StrCat(dialled, bound.substr(bound.rfind(':')));
}

absl::StatusOr<OwnHost> FindOwnHost(const Placement& place, absl::Duration patience) {
  const std::string& master = place.master.host;
  if (place.rank == 0 && !place.spans_machines() && !place.name_comes_late) {
    return OwnHost{master, master};
  }
  WEFT_ASSIGN_OR_RETURN(
      const std::string own,
      AwaitRoute(place.master, place.name_comes_late ? patience : absl::ZeroDuration()));
  // Debian has a machine's own name stand for 127.0.1.1 there, so which of its addresses the other
  // machines know by that name is not to be learned.
  if (place.spans_machines() && !place.master.is_loopback() && HostPort{own}.is_loopback()) {
    return OwnHost{own.starts_with('[') ? "[::]" : "0.0.0.0", master};
  }
  return place.rank == 0 ? OwnHost{master, master} : OwnHost{own, own};
}

cpu_set_t AffinityOf(pid_t pid) {
  cpu_set_t cpus;
  if (sched_getaffinity(pid, sizeof(cpus), &cpus) != 0) std::memset(&cpus, 0xFF, sizeof(cpus));
  return cpus;
}

int RanksOnOwnCpus(const Placement& place, const cpu_set_t& own, const cpu_set_t& parents) {
  const int ranks = place.local_size.value_or(place.size);
  const int part = CPU_COUNT(&own);
  const int whole = CPU_COUNT(&parents);
  if (!place.may_be_bound || part >= whole) return ranks;
  return ((ranks * part) + whole - 1) / whole;
}

}  // namespace weft::internal
