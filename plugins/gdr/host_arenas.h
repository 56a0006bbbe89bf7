#ifndef PLUGINS_GDR_HOST_ARENAS_H_
#define PLUGINS_GDR_HOST_ARENAS_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string_view>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/free_list.h"
#include "plugins/gdr/region.h"

namespace weft::plugin::gdr {

// Host memory that is registered once, on the card's NUMA node, for kernels to write their outputs
// to. A registration ends with its arena, so none can go stale. Thread-safe.
class HostArenas final : public ExportAllocator {
 public:
  HostArenas(Environment& environment, const Card& card, uint64_t limit)
      : environment_(environment), card_(card), limit_(limit) {}

  TensorView Allocate(uint64_t size) override;
  void Free(void* data) override;
  void Trim() override { Drop(/*only_retired=*/false); }

  // Empty unless one arena holds all of `view`.
  std::optional<Span> Find(const TensorView& view) const;

  // Nothing more is allocated from the arena that holds `data`, which goes once it is empty.
  void Retire(const void* data);

 private:
  struct Arena {
    uint64_t id = 0;
    Region region;
    FreeList blocks;
    bool retired = false;
  };

  TensorView Grow(uint64_t size);
  void Drop(bool only_retired);
  void WarnOnce(uint64_t size, std::string_view reason);

  Environment& environment_;
  const Card& card_;
  std::atomic<bool> warned_ = false;

  mutable std::mutex mutex_;
  std::list<Arena> arenas_;
  const uint64_t limit_;
  uint64_t held_ = 0;  // Bytes, with those of arenas that are being made.
  uint64_t last_id_ = 0;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_HOST_ARENAS_H_
