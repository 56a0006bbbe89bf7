// A GPU, as the layers above see it. Device plugins implement it. Internal.
//
// A device has one compute stream, and that stream orders everything about its tensors: a kernel
// returns once its work is queued, and memory that is freed may be handed out again at once. So
// work on the compute stream needs no events. Anything else, such as a copy stream or a network
// card, must do two things:
//
//   1. Wait for an Event that was recorded after the tensor came into its hands. That covers the
//      kernel that produces a source, and the last kernel that used a destination's memory.
//   2. Hold the tensor until the host has seen the work end.

#ifndef CORE_TENSOR_DEVICE_H_
#define CORE_TENSOR_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/tensor/storage.h"

namespace weft {

// As an Allocator it gives out GPU memory, from pooled arenas; running out names the device, the
// bytes needed and the bytes free. Storage and Events keep the device alive, and dropping the last
// of them is safe on any thread.
//
// Thread-safe. Each `done` fires exactly once, with no lock held, inside the call or on the
// device's polling thread, so it must be quick. After a fault, everything fails with status().
class Device : public Allocator {
 public:
  using Done = absl::AnyInvocable<void(absl::Status)>;

  struct Info {
    std::string name;  // "cuda:0".
    int index = 0;
    std::string model;        // For people.
    std::string pci_address;  // As sysfs spells it. Empty: unknown.
    int numa_node = -1;       // -1: unknown.
  };

  struct Usage {
    uint64_t total_bytes = 0;
    uint64_t free_bytes = 0;  // What Allocate could still give, the pool's cache included.
    uint64_t bytes_in_use = 0;
  };

  // A point in the compute stream.
  class Event {
   public:
    virtual ~Event() = default;
  };

  // One page-aligned allocation from the driver, which holds any number of blocks.
  struct Arena {
    uint64_t id = 0;  // Never 0, and never reused.
    std::byte* data = nullptr;
    size_t size = 0;
  };

  enum class Direction : uint8_t { kToDevice, kToHost, kWithinDevice };

  virtual const Info& info() const = 0;
  virtual absl::Status status() const = 0;
  virtual absl::StatusOr<Usage> usage() const = 0;

  // Gives empty arenas back to the driver. That may wait for the GPU, so no polling thread may call
  // it.
  virtual void Trim() = 0;

  // A bounded pool of pinned host memory on the device's NUMA node.
  virtual Allocator& staging() = 0;

  // Marks the end of what the compute stream has been given so far.
  virtual absl::StatusOr<std::unique_ptr<Event>> Record() = 0;

  // In these two, the event must live until `done`.
  virtual void WhenReached(const Event& event, Done done) = 0;
  // Starts a copy once `after`, if any, is reached, and returns at once. Any host memory will do,
  // though that from staging() is fastest.
  virtual void Copy(void* to, const void* from, size_t size, Direction direction,
                    const Event* after, Done done) = 0;

  // For RDMA. These are as in the plugin SDK's Devices.
  virtual std::optional<Arena> FindArena(const void* data) const = 0;
  virtual absl::StatusOr<int> ExportDmaBuf(const Arena& arena) = 0;
  virtual absl::Status FlushRemoteWrites() = 0;

  // Calls `before_freeing` with the id of each arena that is about to be freed, until the result is
  // destroyed. That waits for a call that is under way.
  [[nodiscard]] virtual std::shared_ptr<void> WatchArenas(
      absl::AnyInvocable<void(uint64_t arena)> before_freeing) = 0;
};

}  // namespace weft

#endif  // CORE_TENSOR_DEVICE_H_
