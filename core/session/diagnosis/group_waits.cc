#include "core/session/diagnosis/group_waits.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "core/comm/collectives/keys.h"

namespace weft::internal {

std::map<int, Activity::Wait> WaitsOf(std::vector<comm::Wait> waits, WaitNamer name) {
  using Need = Activity::Wait::Need;
  std::ranges::sort(waits, {}, [](const comm::Wait& wait) {
    return std::tuple(wait.kind, wait.key.step, wait.key.id);
  });
  std::map<int, Activity::Wait> first;
  std::set<std::pair<uint64_t, uint32_t>> receiving;  // Collectives, by step and index.
  for (const comm::Wait& wait : waits) {
    const bool receives = wait.kind == comm::Wait::Kind::kOffer;
    const std::optional<uint32_t> collective = comm::CollectiveIndexOf(wait.key);
    Need need = receives ? Need::kSend : Need::kReceive;
    if (collective) {
      // Ranks keep each other's pieces until all have come, which would look like a cycle.
      if (receives) receiving.emplace(wait.key.step, *collective);
      if (!receives && receiving.contains({wait.key.step, *collective})) continue;
      need = receives && comm::IsFirstBallot(wait.key) ? Need::kCall : Need::kContinue;
    }
    if (first.contains(wait.rank)) continue;
    std::string what = name(wait, collective);
    if (!what.empty()) first[wait.rank] = {need, std::move(what)};
  }
  return first;
}

}  // namespace weft::internal
