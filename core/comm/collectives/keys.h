// The keys under which a collective's tensors travel.

#ifndef CORE_COMM_COLLECTIVES_KEYS_H_
#define CORE_COMM_COLLECTIVES_KEYS_H_

#include <cstdint>
#include <optional>

#include "core/comm/group.h"

namespace weft::comm {

// A key's id has, from the top: a set bit, the call's index, these two flags, and the round.
inline constexpr uint64_t kCollectiveBit = uint64_t{1} << 63;
inline constexpr int kIndexShift = 40;
inline constexpr uint64_t kSecondExchangeBit = uint64_t{1} << 39;
inline constexpr uint64_t kSecondHopBit = uint64_t{1} << 38;

// The CollectiveCall::index of the call that `key` belongs to, if it belongs to one.
inline std::optional<uint32_t> CollectiveIndexOf(const Key& key) {
  if ((key.id & kCollectiveBit) == 0) return std::nullopt;
  return static_cast<uint32_t>((key.id & ~kCollectiveBit) >> kIndexShift);
}

// Whether a collective's key is that of what each rank sends as soon as it calls.
inline bool IsFirstBallot(const Key& key) { return key.id % (uint64_t{1} << kIndexShift) == 0; }

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_KEYS_H_
