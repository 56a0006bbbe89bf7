#include "plugins/gdr/memory.h"

#include <unistd.h>

#include <cstring>
#include <utility>

#include "plugins/gdr/errors.h"
#include "plugins/gdr/survey.h"

namespace weft::plugin::gdr {
namespace {

// Such a copy costs the loop less than handing it to another thread would.
constexpr uint64_t kQuickCopy = 16 * kKiB;

uint64_t MachineBytes() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(); }

}  // namespace

std::optional<DeviceInfo> FirstGpu(Environment& environment) {
  if (environment.devices() == nullptr) return std::nullopt;
  return environment.devices()->List().at(0);
}

Memory::Memory(Environment& environment, const Card& card, const Settings& settings)
    : environment_(environment),
      card_(card),
      gpu_direct_(settings.gpu_direct),
      budget_(MakeBudget(settings, LockedMemoryLimit(), MachineBytes())),
      host_arenas_(environment, card, budget_.arenas),
      gpu_arenas_(environment, card) {}

Status Memory::MakeLeases(uint64_t instance) {
  GDR_RETURN_IF_ERROR(Region::Map(card_, Leases::kTableBytes, card_.place().numa_node,
                                  Region::Access::kPeersRead, &lease_table_));
  leases_ = Leases(lease_table_.span(), instance);
  return {};
}

Status Memory::ReserveStaging() {
  const std::lock_guard lock(reserving_);
  GDR_RETURN_IF_ERROR(Reserve(Region::Access::kPeersRead, &outgoing_region_));
  return Reserve(Region::Access::kPrivate, &incoming_region_);
}

Status Memory::Reserve(Region::Access access, Region* region) {
  if (region->span().size != 0) return {};
  const std::optional<DeviceInfo> gpu = FirstGpu(environment_);
  const Place gpu_place = gpu ? PlaceOfGpu(*gpu) : Place();
  const int node = StagingNode(card_.place(), gpu ? &gpu_place : nullptr);
  // Others in this process may have used up much of the locked-memory limit.
  for (uint64_t size = budget_.staging;; size /= 2) {
    if (gpu &&
        Region::Borrow(card_, *environment_.devices(), gpu->device, size, access, region).ok()) {
      return {};
    }
    Status status = Region::Map(card_, size, node, access, region);
    if (status.ok() || size < kMinStagingBytes) return status;
  }
}

void Memory::OpenStaging() {
  if (outgoing_.capacity() != 0) return;
  outgoing_ = StagingPool(outgoing_region_.span());
  incoming_ = StagingPool(incoming_region_.span());
}

void Memory::Expose(const TensorView& view, Errands& errands,
                    Callback<Status, std::optional<Span>> done) {
  if (view.kind == MemoryKind::kHost) return done({}, host_arenas_.Find(view));
  auto when_known = [this, view, &errands, done = std::move(done)](const Status&) mutable {
    const std::optional<Span> span = gpu_arenas_.Find(view);
    // The card knows nothing of streams. A copy would wait by itself, but it would hold staging
    // buffers meanwhile, which other tensors need.
    environment_.devices()->WhenReady(
        view, errands.Begin([span, done = std::move(done)](Status status) mutable {
          done(std::move(status), span);
        }));
  };
  if (!gpu_direct_ || gpu_arenas_.Knows(view)) return when_known({});
  errands.Defer(
      [this, view] {
        gpu_arenas_.Register(view);
        return Status();
      },
      std::move(when_known));
}

void Memory::Copy(const TensorView& to, const TensorView& from, Errands& errands,
                  StatusCallback done) {
  if (to.kind == MemoryKind::kGpu || from.kind == MemoryKind::kGpu) {
    return environment_.devices()->Copy(to, from, errands.Begin(std::move(done)));
  }
  const auto copy = [to, from] {
    std::memcpy(to.data, from.data, to.size);
    return Status();
  };
  if (to.size <= kQuickCopy) return done(copy());
  errands.Defer(copy, std::move(done));
}

void Memory::Flush(const TensorView& view, Errands& errands, StatusCallback done) {
  errands.Defer([this, view] { return environment_.devices()->FlushWrites(view.device); },
                std::move(done));
}

}  // namespace weft::plugin::gdr
