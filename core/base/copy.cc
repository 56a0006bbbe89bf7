#include "core/base/copy.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace weft {
namespace {

constexpr size_t kCacheLine = 64;
// Below this, memcpy is as good, and a clock too slow.
constexpr size_t kLeastSize = size_t{16} * 1024;
// One copy in this many tries the other way.
constexpr uint32_t kTrialInterval = 64;

#if defined(__SSE2__)
// `to` is aligned, and `size` a multiple of a line: streaming stores are fast only if they fill
// one.
template <bool kStreaming>
[[gnu::target("prfchw")]] void CopyLines(std::byte* to, const std::byte* from, size_t size) {
  // The processor's own prefetching stops at each small page, which shared memory is made of.
  constexpr size_t kAhead = 1024;
  for (size_t offset = 0; offset < size; offset += kCacheLine) {
    if (!kStreaming && offset + kAhead < size) {
      __builtin_prefetch(from + offset + kAhead);
      // Another core has the line, and a store would wait for it to let go.
      __builtin_prefetch(to + offset + kAhead, /*rw=*/1);
    }
    const auto* source = reinterpret_cast<const __m128i_u*>(from + offset);
    auto* target = reinterpret_cast<__m128i*>(to + offset);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const __m128i part = _mm_loadu_si128(source + i);
      kStreaming ? _mm_stream_si128(target + i, part) : _mm_store_si128(target + i, part);
    }
  }
  if (kStreaming) _mm_sfence();  // They are not ordered with the store that will publish them.
}
#endif

}  // namespace

void CopyBytes(std::byte* to, const std::byte* from, size_t size, bool streaming) {
  size_t copied = 0;
#if defined(__SSE2__)
  if (streaming || size >= kLeastSize) {
    const size_t head = std::min<size_t>(size, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
    const size_t lines = (size - head) / kCacheLine * kCacheLine;
    std::copy_n(from, head, to);
    (streaming ? CopyLines<true> : CopyLines<false>)(to + head, from + head, lines);
    copied = head + lines;
  }
#endif
  std::copy_n(from + copied, size - copied, to + copied);
}

bool OutgrowsCache(size_t size) {
  // A server's cache is larger than this, but has many more cores to serve.
  constexpr int64_t kMost = int64_t{32} << 20;
  constexpr int64_t kLeast = int64_t{4} << 20;
  static const int64_t kCache = std::clamp<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), kLeast, kMost);
  return size >= kCache / 2;
}

void HandoverCopier::Copy(std::byte* to, const std::byte* from, size_t size) {
  if (size < kLeastSize) return CopyBytes(to, from, size, /*streaming=*/false);
  const bool streaming = ChooseStreaming();
  const auto start = std::chrono::steady_clock::now();
  CopyBytes(to, from, size, streaming);
  const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
  Record(streaming, std::clamp<uint64_t>(took.count() * kLeastSize / size, 1, 1 << 30));
}

bool HandoverCopier::ChooseStreaming() {
  const uint32_t ordinary = costs_[0].load(std::memory_order_relaxed);
  const uint32_t streamed = costs_[1].load(std::memory_order_relaxed);
  // Streaming must win clearly, since it also sends the reader to main memory.
  const bool streaming = streamed != 0 && ordinary > streamed + (streamed / 2);
  const bool is_trial = copies_.fetch_add(1, std::memory_order_relaxed) % kTrialInterval == 1;
  return streaming != is_trial;
}

void HandoverCopier::Record(bool streamed, uint32_t cost) {
  // A page fault or another thread may make one copy slow, but nothing makes one too fast.
  std::atomic<uint32_t>& known = costs_[streamed ? 1 : 0];
  const uint32_t before = known.load(std::memory_order_relaxed);
  known.store(before == 0 ? cost : std::min(cost, before + (before / 4) + 1),
              std::memory_order_relaxed);
}

}  // namespace weft
