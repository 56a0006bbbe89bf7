#include "core/transport/conformance/test_devices.h"

namespace weft::conformance {

using plugin::TensorView;

void TestDevices::Hold(const TensorView& view) {
  const std::lock_guard lock(mutex_);
  held_.try_emplace(view.ready_event);
}

void TestDevices::LetGo(const TensorView& view) {
  std::unique_lock lock(mutex_);
  const auto entry = held_.extract(view.ready_event);
  lock.unlock();
  if (entry.empty()) return;
  for (plugin::Callback<>& work : entry.mapped()) work();
}

void TestDevices::LetAllGo() {
  std::unique_lock lock(mutex_);
  auto held = std::exchange(held_, {});
  lock.unlock();
  for (auto& [event, waiting] : held) {
    for (plugin::Callback<>& work : waiting) work();
  }
}

void TestDevices::WhenNotHeld(const TensorView& view, plugin::Callback<> work) {
  std::unique_lock lock(mutex_);
  if (const auto entry = held_.find(view.ready_event); entry != held_.end()) {
    return entry->second.push_back(std::move(work));
  }
  lock.unlock();
  work();
}

void TestDevices::WhenReady(const TensorView& view, plugin::StatusCallback done) {
  WhenNotHeld(view, [this, view, done = std::move(done)]() mutable {
    table_.WhenReady(view, std::move(done));
  });
}

void TestDevices::Copy(const TensorView& to, const TensorView& from, plugin::StatusCallback done) {
  WhenNotHeld(to, [this, to, from, done = std::move(done)]() mutable {
    WhenNotHeld(from, [this, to, from, done = std::move(done)]() mutable {
      table_.Copy(to, from, std::move(done));
    });
  });
}

TensorView TestDevices::Allocate(int32_t device, plugin::MemoryKind kind, uint64_t size) {
  const TensorView block = table_.Allocate(device, kind, size);
  if (block.data != nullptr) ++blocks_in_use_;
  return block;
}

void TestDevices::Free(void* data) {
  table_.Free(data);
  if (data != nullptr) --blocks_in_use_;
}

}  // namespace weft::conformance
