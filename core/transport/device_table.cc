#include "core/transport/device_table.h"

#include <utility>

#include "core/base/status.h"
#include "core/transport/registry.h"

namespace weft {
namespace {

using plugin::MemoryKind;
using plugin::TensorView;

const Device::Event* EventOf(const TensorView& view) {
  return static_cast<const Device::Event*>(view.ready_event);
}

Device::Done Adapt(plugin::StatusCallback done) {
  return [done = std::move(done)](const absl::Status& status) mutable {
    done(ToPluginStatus(status));
  };
}

}  // namespace

absl::StatusOr<LentView> LentView::Of(const Tensor& tensor) {
  LentView lent{{.data = const_cast<std::byte*>(tensor.data()), .size = tensor.byte_size()}};
  if (Device* device = tensor.device()) {
    WEFT_ASSIGN_OR_RETURN(lent.event, device->Record());
    lent.view.kind = MemoryKind::kGpu;
    lent.view.device = device->info().index;
    lent.view.ready_event = lent.event.get();
  }
  return lent;
}

std::shared_ptr<void> DeviceTable::Inform(plugin::Transport& transport) {
  return device_->WatchArenas([&transport, device = device_->info().index](uint64_t arena) {
    transport.OnArenaDestroyed(device, arena);
  });
}

std::vector<plugin::DeviceInfo> DeviceTable::List() {
  const Device::Info& info = device_->info();
  return {{info.index, info.numa_node, info.pci_address}};
}

void DeviceTable::WhenReady(const TensorView& view, plugin::StatusCallback done) {
  if (view.ready_event == nullptr) return done({});
  device_->WhenReached(*EventOf(view), Adapt(std::move(done)));
}

void DeviceTable::Copy(const TensorView& to, const TensorView& from, plugin::StatusCallback done) {
  using enum Device::Direction;
  if (to.size != from.size || (to.kind == MemoryKind::kHost && from.kind == MemoryKind::kHost)) {
    return done({plugin::Code::kInvalidArgument,
                 "a copy needs two views of one size, and at least one of them on a GPU"});
  }
  if (to.size == 0) return done({});
  if (to.ready_event != nullptr && from.ready_event != nullptr) {
    // A Device's copy waits for only one event.
    return WhenReady(
        to, [this, to = to, from, done = std::move(done)](const plugin::Status& status) mutable {
          if (!status.ok()) return done(status);
          to.ready_event = nullptr;
          Copy(to, from, std::move(done));
        });
  }
  const Device::Direction direction = from.kind == MemoryKind::kHost ? kToDevice
                                      : to.kind == MemoryKind::kHost ? kToHost
                                                                     : kWithinDevice;
  device_->Copy(to.data, from.data, to.size, direction,
                EventOf(to.ready_event != nullptr ? to : from), Adapt(std::move(done)));
}

TensorView DeviceTable::Allocate(int32_t device, MemoryKind kind, uint64_t size) {
  if (device != device_->info().index || size == 0 || size > INT64_MAX) return {};
  absl::StatusOr<Tensor> tensor =
      Tensor::Allocate(DType::kUint8, {static_cast<int64_t>(size)},
                       kind == MemoryKind::kGpu ? *device_ : device_->staging());
  absl::StatusOr<LentView> lent = tensor.ok() ? LentView::Of(*tensor) : tensor.status();
  if (!lent.ok()) return {};
  const TensorView view = lent->view;
  std::lock_guard lock(mutex_);
  blocks_[view.data] = {*std::move(tensor), *std::move(lent)};
  return view;
}

void DeviceTable::Free(void* data) {
  decltype(blocks_)::node_type block;  // Destroyed after the lock is released.
  std::lock_guard lock(mutex_);
  block = blocks_.extract(data);
}

TensorView DeviceTable::FindArena(const TensorView& view) {
  const std::optional<Device::Arena> arena = device_->FindArena(view.data);
  if (!arena) return {};
  return {arena->data, arena->size, MemoryKind::kGpu, device_->info().index, arena->id};
}

int DeviceTable::ExportDmaBuf(const TensorView& arena) {
  const std::optional<Device::Arena> found = device_->FindArena(arena.data);
  return found ? device_->ExportDmaBuf(*found).value_or(-1) : -1;
}

plugin::Status DeviceTable::FlushWrites(int32_t device) {
  return ToPluginStatus(device_->FlushRemoteWrites());
}

}  // namespace weft
