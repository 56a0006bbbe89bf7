#ifndef CORE_SESSION_GROUP_CLOSURES_H_
#define CORE_SESSION_GROUP_CLOSURES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/comm/group.h"

namespace weft::internal {

// How far a rank had got in a subgroup when it closed that. See GroupState for the numbering.
struct Closure {
  std::string Encode() const;
  static std::optional<Closure> Decode(std::string_view text);

  uint64_t steps = 0;                              // That it had reserved for collectives.
  absl::flat_hash_map<uint64_t, uint64_t> counts;  // Of tensors, by their step.
};

// Which ranks have closed which subgroups, and so what is no longer worth waiting for. Ranks are
// those of the whole Group. Not thread-safe.
class Closures {
 public:
  void Add(uint64_t scope, int rank, Closure closure);
  // A tensor that its Closure counts, but that `rank` took back.
  void AddUnsent(int rank, const comm::Key& key) { unsent_.emplace(rank, key); }

  bool HasClosed(uint64_t scope, int rank) const { return closed_.contains({scope, rank}); }
  bool WillNeverSend(uint64_t scope, int rank, const comm::Key& key) const;
  // A rank that closed the subgroup before it had reserved `step`, if any did.
  std::optional<int> AbsentFrom(uint64_t scope, uint64_t step) const;

 private:
  std::map<std::pair<uint64_t, int>, Closure> closed_;  // By scope and rank.
  absl::flat_hash_set<std::pair<int, comm::Key>> unsent_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_CLOSURES_H_
