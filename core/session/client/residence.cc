#include "core/session/client/residence.h"

#include <array>
#include <map>
#include <utility>

#include "core/base/status.h"
#include "core/session/client/dispatch.h"

namespace weft::internal {

std::optional<int> ReplicaHolding(const LoadedProgram& program, const Feeds& feeds) {
  std::map<int, std::array<int, 3>> held;
  std::optional<int> best;
  for (const auto& [name, feed] : feeds) {
    const auto* buffer = std::get_if<Buffer>(&feed);
    if (buffer == nullptr) continue;
    const int replica = buffer->worker() / static_cast<int>(program.stages.size());
    const auto cache = program.caches.find(name);
    if (cache == program.caches.end()) {
      ++held[replica][2];
    } else {
      ++held[replica][cache->second.empty() ? 1 : 0];
    }
    if (!best || held[replica] > held[*best]) best = replica;
  }
  return best;
}

absl::StatusOr<std::optional<Feeds>> BringCachesTo(const Deployment& deployment,
                                                   const LoadedProgram& program, int replica,
                                                   const Feeds& feeds) {
  std::optional<Feeds> brought;
  for (int stage = 0; !program.caches.empty() && stage < deployment.stages(); ++stage) {
    const int worker = deployment.WorkerOf(replica, stage);
    for (const std::string& name : program.stages[stage].inputs) {
      const auto* buffer = std::get_if<Buffer>(&feeds.at(name));
      if (buffer == nullptr || buffer->worker() == worker || !program.caches.contains(name))
        continue;
      WEFT_ASSIGN_OR_RETURN(auto copy,
                            RemoteOf(*buffer).CopyOn(worker, deployment.UsesDevice(worker)));
      if (!brought) brought = feeds;
      brought->at(name) = Buffer(std::move(copy));
    }
  }
  return brought;
}

}  // namespace weft::internal
