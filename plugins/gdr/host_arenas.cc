#include "plugins/gdr/host_arenas.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plugins/gdr/locked_memory.h"

namespace weft::plugin::gdr {

TensorView HostArenas::Allocate(uint64_t size) {
  if (limit_ == 0) return {};
  size = std::max<uint64_t>(size, 1);
  uint64_t room_if_trimmed = 0;
  {
    const std::lock_guard lock(mutex_);
    room_if_trimmed = limit_ - held_;
    for (Arena& arena : arenas_) {
      if (arena.blocks.is_unused()) room_if_trimmed += arena.region.span().size;
      if (arena.retired) continue;
      if (const std::optional<Span> block = arena.blocks.Take(size)) {
        return {.data = block->data, .size = size, .arena = arena.id};
      }
    }
  }
  // The empty arenas are all too small. If none can take their place, the next step needs them.
  if (size <= room_if_trimmed) Trim();
  return Grow(size);
}

TensorView HostArenas::Grow(uint64_t size) {
  constexpr uint64_t kUnit = 64 * kKiB;
  std::unique_lock lock(mutex_);
  const uint64_t room = (limit_ - held_) / kUnit * kUnit;
  if (size > room) {
    lock.unlock();
    const std::optional<uint64_t> locked = LockedMemoryLimit();
    WarnOnce(size, absl::StrCat("the arenas may hold only ", DescribeSize(limit_), "; ",
                                locked ? DescribeLimit(*locked) : "see gdr.arena_limit_bytes"));
    return {};
  }
  const uint64_t capacity =
      std::min((std::max({size, 4 * kMiB, held_ / 4}) + kUnit - 1) / kUnit * kUnit, room);
  held_ += capacity;
  lock.unlock();

  Region region;
  const Status status =
      Region::Map(card_, capacity, card_.place().numa_node, Region::Access::kPeersRead, &region);
  if (!status.ok()) WarnOnce(size, status.message());

  lock.lock();
  if (!status.ok()) {
    held_ -= capacity;
    return {};
  }
  const Span whole = region.span();
  Arena& arena = arenas_.emplace_back(++last_id_, std::move(region), FreeList(whole));
  return {.data = arena.blocks.Take(size)->data, .size = size, .arena = arena.id};
}

void HostArenas::WarnOnce(uint64_t size, std::string_view reason) {
  if (warned_.exchange(true)) return;
  environment_.Log(Environment::Severity::kWarning,
                   absl::StrCat("a tensor of ", DescribeSize(size),
                                " is copied through staging buffers: ", reason));
}

void HostArenas::Free(void* data) {
  bool drop = false;
  {
    const std::lock_guard lock(mutex_);
    for (Arena& arena : arenas_) {
      arena.blocks.Return(data);
      drop = drop || (arena.retired && arena.blocks.is_unused());
    }
  }
  if (drop) Drop(/*only_retired=*/true);
}

std::optional<Span> HostArenas::Find(const TensorView& view) const {
  const std::lock_guard lock(mutex_);
  for (const Arena& arena : arenas_) {
    const Span& whole = arena.region.span();
    if (whole.Holds(view.data, view.size)) return whole.Part(whole.OffsetOf(view.data), view.size);
  }
  return std::nullopt;
}

void HostArenas::Retire(const void* data) {
  const std::lock_guard lock(mutex_);
  for (Arena& arena : arenas_) arena.retired = arena.retired || arena.region.span().Holds(data, 0);
}

void HostArenas::Drop(bool only_retired) {
  std::list<Arena> dropped;  // Deregistered with no lock held.
  const std::lock_guard lock(mutex_);
  for (auto next = arenas_.begin(); next != arenas_.end();) {
    const auto arena = next++;
    if (!arena->blocks.is_unused() || (only_retired && !arena->retired)) continue;
    held_ -= arena->region.span().size;
    dropped.splice(dropped.end(), arenas_, arena);
  }
}

}  // namespace weft::plugin::gdr
