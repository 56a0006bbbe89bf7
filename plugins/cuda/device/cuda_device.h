#ifndef PLUGINS_CUDA_DEVICE_CUDA_DEVICE_H_
#define PLUGINS_CUDA_DEVICE_CUDA_DEVICE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "core/tensor/device.h"
#include "plugins/cuda/device/arena_pool.h"
#include "plugins/cuda/device/compute.h"
#include "plugins/cuda/device/context.h"
#include "plugins/cuda/device/copier.h"
#include "plugins/cuda/device/poller.h"
#include "plugins/cuda/device/rdma.h"

namespace weft::cuda {

class CudaDevice final : public Device, public std::enable_shared_from_this<CudaDevice> {
 public:
  static constexpr uint64_t kStagingBytes = 256 * kMiB;

  // A `memory_limit` of 0 is no limit.
  static absl::StatusOr<std::shared_ptr<CudaDevice>> Open(int index, uint64_t memory_limit);

  Compute& compute() { return compute_; }

  absl::StatusOr<StorageRef> Allocate(size_t size) override;
  const Info& info() const override { return info_; }
  absl::Status status() const override { return context_.status(); }
  absl::StatusOr<Usage> usage() const override;
  void Trim() override { memory_.Trim(); }
  Allocator& staging() override { return staging_; }

  absl::StatusOr<std::unique_ptr<Event>> Record() override;
  void WhenReached(const Event& event, Done done) override;
  void Copy(void* to, const void* from, size_t size, Direction direction, const Event* after,
            Done done) override;

  std::optional<Arena> FindArena(const void* data) const override { return memory_.Find(data); }
  absl::StatusOr<int> ExportDmaBuf(const Arena& arena) override;
  absl::Status FlushRemoteWrites() override { return rdma_.FlushWrites(); }
  std::shared_ptr<void> WatchArenas(absl::AnyInvocable<void(uint64_t)> before_freeing) override;

 private:
  class Staging final : public Allocator {
   public:
    explicit Staging(CudaDevice& device) : device_(device) {}
    absl::StatusOr<StorageRef> Allocate(size_t size) override;

   private:
    CudaDevice& device_;
  };

  // Shared with the handles, which may outlive the device.
  struct Watchers {
    std::mutex mutex;
    std::list<absl::AnyInvocable<void(uint64_t)>> callbacks;
  };

  CudaDevice(const RuntimeApi& api, int index, uint64_t memory_limit);
  absl::Status Start();
  absl::StatusOr<std::byte*> ObtainArena(size_t size);
  void ReleaseArena(const Arena& arena);

  // Each part may use those above it, to the end of its destructor.
  mutable Context context_;
  Info info_;
  Rdma rdma_{context_};
  const std::shared_ptr<Watchers> watchers_ = std::make_shared<Watchers>();
  ArenaPool memory_;
  ArenaPool pinned_;
  Staging staging_{*this};
  Compute compute_{context_};
  Poller poller_{context_};
  Copier copier_{context_, poller_, pinned_};
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CUDA_DEVICE_H_
