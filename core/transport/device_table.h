#ifndef CORE_TRANSPORT_DEVICE_TABLE_H_
#define CORE_TRANSPORT_DEVICE_TABLE_H_

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/device.h"
#include "core/tensor/tensor.h"
#include "core/transport/sdk/transport.h"

namespace weft {

// A tensor's elements as a transport is shown them. Keep it until the transport has let go.
struct LentView {
  // For a tensor on a GPU, this records the view's `ready_event`.
  static absl::StatusOr<LentView> Of(const Tensor& tensor);

  plugin::TensorView view;
  std::unique_ptr<Device::Event> event;
};

// A host's Device, as its transports see it. Thread-safe.
class DeviceTable final : public plugin::Devices {
 public:
  explicit DeviceTable(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  // Tells `transport` of each arena's end, until the result is destroyed.
  [[nodiscard]] std::shared_ptr<void> Inform(plugin::Transport& transport);

  std::vector<plugin::DeviceInfo> List() override;
  void WhenReady(const plugin::TensorView& view, plugin::StatusCallback done) override;
  void Copy(const plugin::TensorView& to, const plugin::TensorView& from,
            plugin::StatusCallback done) override;
  plugin::TensorView Allocate(int32_t device, plugin::MemoryKind kind, uint64_t size) override;
  void Free(void* data) override;
  plugin::TensorView FindArena(const plugin::TensorView& view) override;
  int ExportDmaBuf(const plugin::TensorView& arena) override;
  plugin::Status FlushWrites(int32_t device) override;

 private:
  struct Block {
    Tensor tensor;
    LentView lent;
  };

  const std::shared_ptr<Device> device_;
  std::mutex mutex_;
  std::map<void*, Block> blocks_;
};

}  // namespace weft

#endif  // CORE_TRANSPORT_DEVICE_TABLE_H_
