#include "core/base/copy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace weft {

void CopyBytes(std::byte* to, const std::byte* from, size_t size, bool streaming) {
  size_t copied = 0;
#if defined(__SSE2__)
  if (streaming) {
    constexpr size_t kCacheLine = 64;
    // Streaming stores are fast only when they fill whole cache lines.
    copied = std::min<size_t>(size, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
    std::memcpy(to, from, copied);
    for (; size - copied >= kCacheLine; copied += kCacheLine) {
      const auto* source = reinterpret_cast<const __m128i_u*>(from + copied);
      auto* target = reinterpret_cast<__m128i*>(to + copied);
      const __m128i a = _mm_loadu_si128(source);
      const __m128i b = _mm_loadu_si128(source + 1);
      const __m128i c = _mm_loadu_si128(source + 2);
      const __m128i d = _mm_loadu_si128(source + 3);
      _mm_stream_si128(target, a);
      _mm_stream_si128(target + 1, b);
      _mm_stream_si128(target + 2, c);
      _mm_stream_si128(target + 3, d);
    }
    _mm_sfence();  // They are not ordered with the store that will publish them.
  }
#endif
  std::memcpy(to + copied, from + copied, size - copied);
}

}  // namespace weft
