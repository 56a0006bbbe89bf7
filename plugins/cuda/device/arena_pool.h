#ifndef PLUGINS_CUDA_DEVICE_ARENA_POOL_H_
#define PLUGINS_CUDA_DEVICE_ARENA_POOL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/units.h"
#include "core/tensor/device.h"

namespace weft::cuda {

// Carves blocks out of a few large allocations, since the driver's own calls are slow and may wait
// for the GPU. Best fit; free neighbours merge. It never touches the memory. Thread-safe.
class ArenaPool {
 public:
  static constexpr size_t kAlignment = 256;
  // The driver packs smaller allocations together, and those need not start on a page.
  static constexpr size_t kGranule = 2 * kMiB;

  struct Options {
    uint64_t limit = 0;  // 0 is no limit.
    std::function<absl::StatusOr<std::byte*>(size_t size)> obtain;
    std::function<void(const Device::Arena& arena)> release;
  };

  struct Stats {
    uint64_t bytes_in_use = 0;
    uint64_t bytes_in_arenas = 0;
  };

  explicit ArenaPool(Options options) : options_(std::move(options)) {}
  ~ArenaPool() { Trim(); }  // Every block must have been given back.

  // If there is no room, it releases the empty arenas and tries once more.
  absl::StatusOr<std::byte*> Take(size_t size);
  // These two never call the driver. The first gives null if no arena has room.
  std::byte* TakeCached(size_t size);
  void Give(std::byte* data, size_t size);

  // Releases the empty arenas.
  void Trim();

  // The arena that holds all of [data, data + size).
  std::optional<Device::Arena> Find(const void* data, size_t size = 1) const;

  uint64_t limit() const { return options_.limit; }
  Stats stats() const;

 private:
  absl::StatusOr<std::byte*> Grow(size_t size);

  // These need `mutex_`.
  const Device::Arena* ArenaOf(const void* data) const;
  void AddGap(std::byte* data, size_t size);
  size_t RemoveGap(std::byte* data);

  const Options options_;
  std::mutex growth_mutex_;  // Held across `obtain`, which `mutex_` never is.
  mutable std::mutex mutex_;
  std::map<const std::byte*, Device::Arena> arenas_;
  std::map<std::byte*, size_t> gaps_;
  std::set<std::pair<size_t, std::byte*>> gaps_by_size_;
  Stats stats_;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_ARENA_POOL_H_
