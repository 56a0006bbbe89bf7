#ifndef CORE_TRANSPORT_CONFORMANCE_TEST_DEVICES_H_
#define CORE_TRANSPORT_CONFORMANCE_TEST_DEVICES_H_

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/transport/device_table.h"

namespace weft::conformance {

// A DeviceTable that can hold a view's `ready_event` back, as a slow kernel would on any kind of
// GPU, and that counts the blocks which a transport has taken. Thread-safe.
class TestDevices final : public plugin::Devices {
 public:
  explicit TestDevices(std::shared_ptr<Device> device) : table_(std::move(device)) {}

  DeviceTable& table() { return table_; }
  int blocks_in_use() const { return blocks_in_use_; }

  // The view is not ready from Hold until LetGo.
  void Hold(const plugin::TensorView& view);
  void LetGo(const plugin::TensorView& view);
  void LetAllGo();

  std::vector<plugin::DeviceInfo> List() override { return table_.List(); }
  void WhenReady(const plugin::TensorView& view, plugin::StatusCallback done) override;
  void Copy(const plugin::TensorView& to, const plugin::TensorView& from,
            plugin::StatusCallback done) override;
  plugin::TensorView Allocate(int32_t device, plugin::MemoryKind kind, uint64_t size) override;
  void Free(void* data) override;
  plugin::TensorView FindArena(const plugin::TensorView& view) override {
    return table_.FindArena(view);
  }
  int ExportDmaBuf(const plugin::TensorView& arena) override { return table_.ExportDmaBuf(arena); }
  plugin::Status FlushWrites(int32_t device) override { return table_.FlushWrites(device); }

 private:
  void WhenNotHeld(const plugin::TensorView& view, plugin::Callback<> work);

  DeviceTable table_;
  std::atomic<int> blocks_in_use_ = 0;
  std::mutex mutex_;
  std::map<void*, std::vector<plugin::Callback<>>> held_;  // By event: what waits for it.
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_TEST_DEVICES_H_
