#ifndef PLUGINS_GDR_FREE_LIST_H_
#define PLUGINS_GDR_FREE_LIST_H_

#include <cstdint>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

// Carves a span into blocks that start at multiples of 64 bytes, each the lowest that fits.
class FreeList {
 public:
  static constexpr uint64_t kAlignment = 64;

  explicit FreeList(const Span& whole = {});

  // Empty if there is no room. `size` is not 0.
  std::optional<Span> Take(uint64_t size);
  // Ignores an address at which no block starts.
  void Return(const void* data);

  const Span& whole() const { return whole_; }
  bool is_unused() const { return blocks_.empty(); }

 private:
  Span whole_;
  std::map<uint64_t, uint64_t> gaps_;               // Sizes by offset. No two touch.
  absl::flat_hash_map<uint64_t, uint64_t> blocks_;  // Sizes by offset.
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_FREE_LIST_H_
