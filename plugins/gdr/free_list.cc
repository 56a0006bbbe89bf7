#include "plugins/gdr/free_list.h"

#include <algorithm>
#include <iterator>

namespace weft::plugin::gdr {

FreeList::FreeList(const Span& whole) : whole_(whole) {
  gaps_.emplace(0, whole.size / kAlignment * kAlignment);
}

std::optional<Span> FreeList::Take(uint64_t size) {
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& g) { return g.second >= size; });
  if (gap == gaps_.end()) return std::nullopt;
  const auto [offset, room] = *gap;
  const uint64_t padded = (size + kAlignment - 1) / kAlignment * kAlignment;
  gaps_.erase(gap);
  if (room > padded) gaps_.emplace(offset + padded, room - padded);
  blocks_.emplace(offset, padded);
  return whole_.Part(offset, size);
}

void FreeList::Return(const void* data) {
  const auto block = blocks_.extract(whole_.OffsetOf(data));
  if (block.empty()) return;
  auto gap = gaps_.emplace(block.key(), block.mapped()).first;
  if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == gap->first) --gap;
  // Swallow what touches it.
  for (auto next = std::next(gap); next != gaps_.end() && gap->first + gap->second == next->first;
       next = gaps_.erase(next)) {
    gap->second += next->second;
  }
}

}  // namespace weft::plugin::gdr
