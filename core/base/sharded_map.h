// A map from ids to values that many threads use at once, with no lock that they all share.

#ifndef CORE_BASE_SHARDED_MAP_H_
#define CORE_BASE_SHARDED_MAP_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace weft {

// Thread-safe. Values are copied out, so they should be cheap handles. None is destroyed under a
// lock, so a destructor may block, or use the map.
template <typename Value>
class ShardedMap {
 public:
  // Enough that two busy threads seldom want the same one.
  static size_t DefaultShards() {
    static const size_t cores = std::thread::hardware_concurrency();
    return std::bit_ceil(std::clamp<size_t>(8 * cores, 16, 1024));
  }

  // `shards` is rounded up to a power of two.
  explicit ShardedMap(size_t shards = DefaultShards()) : shards_(std::bit_ceil(shards)) {}

  size_t shards() const { return shards_.size(); }

  std::optional<Value> Find(uint64_t id) const {
    Shard& shard = ShardOf(id);
    std::lock_guard lock(shard.mutex);
    const auto entry = shard.values.find(id);
    return entry == shard.values.end() ? std::nullopt : std::optional(entry->second);
  }

  // If there is no value, adds `make()`, which runs under the shard's lock.
  template <typename Make>
  Value FindOrAdd(uint64_t id, Make make) {
    Shard& shard = ShardOf(id);
    std::lock_guard lock(shard.mutex);
    return shard.values.lazy_emplace(id, [&](const auto& add) { add(id, make()); })->second;
  }

  // Removes the value, and returns it.
  std::optional<Value> Take(uint64_t id) {
    Shard& shard = ShardOf(id);
    std::unique_lock lock(shard.mutex);
    auto entry = shard.values.extract(id);
    lock.unlock();
    return entry.empty() ? std::nullopt : std::optional(std::move(entry.mapped()));
  }

  // Exact only while nothing is added or taken.
  size_t size() const {
    size_t total = 0;
    for (Shard& shard : shards_) {
      std::lock_guard lock(shard.mutex);
      total += shard.values.size();
    }
    return total;
  }

 private:
  // Two cache lines, because processors fetch them in pairs.
  struct alignas(128) Shard {
    std::mutex mutex;
    absl::flat_hash_map<uint64_t, Value> values;
  };

  // Multiplying by 2^64 over the golden ratio spreads ids that have any regular stride.
  Shard& ShardOf(uint64_t id) const {
    return shards_[((id * 0x9E3779B97F4A7C15) >> 40) & (shards_.size() - 1)];
  }

  mutable std::vector<Shard> shards_;
};

}  // namespace weft

#endif  // CORE_BASE_SHARDED_MAP_H_
