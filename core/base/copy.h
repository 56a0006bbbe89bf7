// Copies of tensors that pass between cores, in pieces. memcpy sees only a piece's size, which
// tells it neither how large the whole is nor whose cache holds the memory.

#ifndef CORE_BASE_COPY_H_
#define CORE_BASE_COPY_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weft {

// A memcpy, at any alignment. With `streaming` its stores bypass the cache.
void CopyBytes(std::byte* to, const std::byte* from, size_t size, bool streaming);

// Whether a tensor of this size would leave the cache before it is read, and so should be streamed.
bool OutgrowsCache(size_t size);

// Copies into memory that another core last read, and will read next.
//
// If the two share a cache, ordinary stores are twice as fast as streaming ones. If they do not,
// they are several times slower. Threads and virtual cores move, so this times its own copies, and
// now and then tries the way that it is not using. Thread-safe.
class HandoverCopier {
 public:
  void Copy(std::byte* to, const std::byte* from, size_t size);

  // What Copy does around each copy.
  bool ChooseStreaming();
  void Record(bool streamed, uint32_t cost);

 private:
  std::atomic<uint32_t> copies_ = 0;
  std::array<std::atomic<uint32_t>, 2> costs_ = {};  // By whether it streams. 0: not yet known.
};

}  // namespace weft

#endif  // CORE_BASE_COPY_H_
