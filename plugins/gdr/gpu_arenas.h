#ifndef PLUGINS_GDR_GPU_ARENAS_H_
#define PLUGINS_GDR_GPU_ARENAS_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/region.h"

namespace weft::plugin::gdr {

// The registrations of GPU memory. They are keyed by arena, since an address may be reused.
// Thread-safe.
class GpuArenas {
 public:
  GpuArenas(Environment& environment, const Card& card) : environment_(environment), card_(card) {}

  // Whether Register has been tried for the arena that holds `view`.
  bool Knows(const TensorView& view) const;
  // Slow. An arena that the card refuses is not tried again.
  void Register(const TensorView& view);
  // Empty if `view` must be staged.
  std::optional<Span> Find(const TensorView& view) const;

  void Forget(int32_t device, uint64_t arena);

 private:
  using Key = std::pair<int32_t, uint64_t>;

  TensorView ArenaOf(const TensorView& view) const;

  Environment& environment_;
  const Card& card_;
  std::mutex registering_;  // So that an arena is registered once. Taken before `mutex_`.
  bool told_of_staging_ = false;

  mutable std::mutex mutex_;
  std::map<Key, Region> regions_;  // Empty for those that were refused.
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_GPU_ARENAS_H_
