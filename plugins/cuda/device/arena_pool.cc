#include "plugins/cuda/device/arena_pool.h"

#include <algorithm>
#include <atomic>
#include <vector>

namespace weft::cuda {
namespace {

// Each arena doubles the pool, until they are this large.
constexpr size_t kLargestStep = 256 * kMiB;
// More than any machine has, and small enough to be rounded up.
constexpr size_t kLargestBlock = size_t{1} << 60;

size_t Footprint(size_t size) { return RoundUp(std::max<size_t>(size, 1), ArenaPool::kAlignment); }

uint64_t NextArenaId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

absl::StatusOr<std::byte*> ArenaPool::Take(size_t size) {
  if (std::byte* data = TakeCached(size)) return data;
  absl::StatusOr<std::byte*> data = Grow(size);
  if (!absl::IsResourceExhausted(data.status())) return data;
  Trim();
  return Grow(size);
}

std::byte* ArenaPool::TakeCached(size_t size) {
  if (size > kLargestBlock) return nullptr;
  size = Footprint(size);
  const std::lock_guard lock(mutex_);
  if (limit() != 0 && stats_.bytes_in_use + size > limit()) return nullptr;
  const auto best = gaps_by_size_.lower_bound({size, nullptr});
  if (best == gaps_by_size_.end()) return nullptr;
  std::byte* data = best->second;
  if (const size_t rest = RemoveGap(data) - size; rest > 0) AddGap(data + size, rest);
  stats_.bytes_in_use += size;
  return data;
}

absl::StatusOr<std::byte*> ArenaPool::Grow(size_t size) {
  const std::lock_guard growing(growth_mutex_);
  if (std::byte* data = TakeCached(size)) return data;
  const Stats now = stats();
  const uint64_t most = limit() != 0 ? std::min(limit(), kLargestBlock) : kLargestBlock;
  const uint64_t room = RoundUp(most, kGranule) - now.bytes_in_arenas;
  if (size > room || now.bytes_in_use + Footprint(size) > most) {
    return absl::ResourceExhaustedError("the pool is at its limit");
  }
  size = Footprint(size);
  const size_t least = RoundUp(size, kGranule);
  size_t arena_size = std::max(least, std::min({now.bytes_in_arenas, kLargestStep, room}));
  absl::StatusOr<std::byte*> data = options_.obtain(arena_size);
  if (absl::IsResourceExhausted(data.status()) && arena_size > least) {
    arena_size = least;
    data = options_.obtain(arena_size);
  }
  if (!data.ok()) return data;

  const std::lock_guard lock(mutex_);
  arenas_[*data] = {NextArenaId(), *data, arena_size};
  if (arena_size > size) AddGap(*data + size, arena_size - size);
  stats_.bytes_in_arenas += arena_size;
  stats_.bytes_in_use += size;
  return data;
}

void ArenaPool::Give(std::byte* data, size_t size) {
  size = Footprint(size);
  const std::lock_guard lock(mutex_);
  stats_.bytes_in_use -= size;
  // Arenas may be neighbours too, but no block may span two.
  const Device::Arena& arena = *ArenaOf(data);
  if (data + size != arena.data + arena.size && gaps_.contains(data + size)) {
    size += RemoveGap(data + size);
  }
  if (const auto next = gaps_.lower_bound(data); data != arena.data && next != gaps_.begin()) {
    if (const auto [start, length] = *std::prev(next); start + length == data) {
      size += RemoveGap(start);
      data = start;
    }
  }
  AddGap(data, size);
}

void ArenaPool::Trim() {
  std::vector<Device::Arena> empty;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [start, arena] : arenas_) {
      if (gaps_by_size_.contains({arena.size, arena.data})) empty.push_back(arena);
    }
    for (const Device::Arena& arena : empty) {
      stats_.bytes_in_arenas -= RemoveGap(arena.data);
      arenas_.erase(arena.data);
    }
  }
  for (const Device::Arena& arena : empty) options_.release(arena);
}

std::optional<Device::Arena> ArenaPool::Find(const void* data, size_t size) const {
  const std::lock_guard lock(mutex_);
  const Device::Arena* arena = ArenaOf(data);
  if (arena == nullptr || size > arena->data + arena->size - static_cast<const std::byte*>(data)) {
    return std::nullopt;
  }
  return *arena;
}

ArenaPool::Stats ArenaPool::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

const Device::Arena* ArenaPool::ArenaOf(const void* data) const {
  const auto next = arenas_.upper_bound(static_cast<const std::byte*>(data));
  if (next == arenas_.begin()) return nullptr;
  const Device::Arena& arena = std::prev(next)->second;
  return std::less<const void*>()(data, arena.data + arena.size) ? &arena : nullptr;
}

void ArenaPool::AddGap(std::byte* data, size_t size) {
  gaps_[data] = size;
  gaps_by_size_.emplace(size, data);
}

size_t ArenaPool::RemoveGap(std::byte* data) {
  const size_t size = gaps_.extract(data).mapped();
  gaps_by_size_.erase({size, data});
  return size;
}

}  // namespace weft::cuda
