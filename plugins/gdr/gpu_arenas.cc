#include "plugins/gdr/gpu_arenas.h"

#include "absl/strings/str_cat.h"

namespace weft::plugin::gdr {

TensorView GpuArenas::ArenaOf(const TensorView& view) const {
  return environment_.devices()->FindArena(view);
}

bool GpuArenas::Knows(const TensorView& view) const {
  const TensorView arena = ArenaOf(view);
  const std::lock_guard lock(mutex_);
  return arena.data == nullptr || regions_.contains({view.device, arena.arena});
}

void GpuArenas::Register(const TensorView& view) {
  std::unique_lock turn(registering_);
  if (Knows(view)) return;
  const TensorView arena = ArenaOf(view);
  Region region;
  const Status status = Region::OfGpu(card_, *environment_.devices(), arena, &region);
  {
    const std::lock_guard lock(mutex_);
    regions_.emplace(Key(view.device, arena.arena), std::move(region));
  }
  if (status.ok() || std::exchange(told_of_staging_, true)) return;
  turn.unlock();
  environment_.Log(Environment::Severity::kWarning,
                   absl::StrCat("GPU memory is staged through host memory, since the card cannot "
                                "reach it (",
                                status.message(), ")"));
}

std::optional<Span> GpuArenas::Find(const TensorView& view) const {
  const TensorView arena = ArenaOf(view);
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find({view.device, arena.arena});
  if (found == regions_.end()) return std::nullopt;
  const Span& whole = found->second.span();
  if (!whole.Holds(view.data, view.size)) return std::nullopt;
  return whole.Part(whole.OffsetOf(view.data), view.size);
}

void GpuArenas::Forget(int32_t device, uint64_t arena) {
  decltype(regions_)::node_type ended;  // Deregistered with no lock held.
  const std::lock_guard lock(mutex_);
  ended = regions_.extract({device, arena});
}

}  // namespace weft::plugin::gdr
