#include "core/transport/conformance/block.h"

#include <algorithm>
#include <cstring>

namespace weft::conformance {
namespace {

constexpr unsigned char kGuardByte = 0xa5;

// No byte of it is 0 or the guard byte, so one that was never written cannot pass by chance.
uint64_t PatternWord(uint64_t seed, uint64_t position) {
  const uint64_t word = (position + (seed << 40) + seed + 1) * 0x9e3779b97f4a7c15;
  return (word ^ (word >> 29)) | 0x0202020202020202;
}

}  // namespace

Block::Block(size_t size, size_t offset)
    : memory_(new unsigned char[size + offset + 3 * kGuardSize]), size_(size) {
  const size_t padding = -reinterpret_cast<uintptr_t>(memory_.get()) % 64;
  data_ = memory_.get() + padding + kGuardSize + offset;
  std::memset(data_ - kGuardSize, kGuardByte, size + 2 * kGuardSize);
}

bool Block::GuardsIntact() const {
  return std::count(data_ - kGuardSize, data_, kGuardByte) == kGuardSize &&
         std::count(data_ + size_, data_ + size_ + kGuardSize, kGuardByte) == kGuardSize;
}

void Fill(plugin::TensorView view, uint64_t seed) {
  auto* bytes = static_cast<unsigned char*>(view.data);
  uint64_t at = 0;
  for (; at + 8 <= view.size; at += 8) {
    const uint64_t word = PatternWord(seed, at);
    std::memcpy(bytes + at, &word, 8);
  }
  const uint64_t last = PatternWord(seed, at);
  if (at < view.size) std::memcpy(bytes + at, &last, view.size - at);
}

std::optional<uint64_t> FirstMismatch(plugin::TensorView view, uint64_t seed) {
  const auto* bytes = static_cast<const unsigned char*>(view.data);
  uint64_t at = 0;
  for (; at + 8 <= view.size; at += 8) {
    const uint64_t word = PatternWord(seed, at);
    if (std::memcmp(bytes + at, &word, 8) != 0) break;
  }
  const uint64_t word = PatternWord(seed, at);
  const auto* expected = reinterpret_cast<const unsigned char*>(&word);
  for (uint64_t i = 0; i < 8 && at + i < view.size; ++i) {
    if (bytes[at + i] != expected[i]) return at + i;
  }
  return std::nullopt;
}

}  // namespace weft::conformance
