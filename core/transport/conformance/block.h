// Host memory for tests, and the patterns that fill it.

#ifndef CORE_TRANSPORT_CONFORMANCE_BLOCK_H_
#define CORE_TRANSPORT_CONFORMANCE_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "core/transport/sdk/transport.h"

namespace weft::conformance {

// Bytes that start `offset` past a 64-byte boundary, with guard bytes on both sides.
class Block {
 public:
  static constexpr size_t kGuardSize = 64;

  explicit Block(size_t size, size_t offset = 0);
  Block(Block&&) = default;
  Block& operator=(Block&&) = default;

  plugin::TensorView view() const { return {.data = data_, .size = size_}; }
  plugin::TensorView with_guards() const {
    return {.data = data_ - kGuardSize, .size = size_ + 2 * kGuardSize};
  }
  bool GuardsIntact() const;

 private:
  std::unique_ptr<unsigned char[]> memory_;
  unsigned char* data_;
  size_t size_;
};

// A pattern that differs for each seed, and in which a misplaced piece shows.
void Fill(plugin::TensorView view, uint64_t seed);
// The offset of the first byte that is not the pattern's.
std::optional<uint64_t> FirstMismatch(plugin::TensorView view, uint64_t seed);
inline bool Holds(plugin::TensorView view, uint64_t seed) { return !FirstMismatch(view, seed); }

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_BLOCK_H_
