#include "plugins/cuda/device/cuda_device.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "plugins/cuda/device/pinned_memory.h"
#include "plugins/cuda/device/teardown.h"

namespace weft::cuda {
namespace {

constexpr int kOldestArchitecture = 8;

class Block final : public Storage {
 public:
  // `gpu` is null for host memory.
  Block(std::shared_ptr<Device> owner, ArenaPool& pool, std::byte* data, size_t size, Device* gpu)
      : Storage(data, size, Access::kWritable, /*arena=*/0, gpu),
        owner_(std::move(owner)),
        pool_(pool) {}
  ~Block() override { pool_.Give(data(), size()); }

 private:
  const std::shared_ptr<Device> owner_;
  ArenaPool& pool_;
};

class ComputeEvent final : public Device::Event {
 public:
  ComputeEvent(std::shared_ptr<CudaDevice> device, const Mark& mark)
      : device_(std::move(device)), mark_(mark) {}
  ~ComputeEvent() override { device_->compute().stream().Recycle(mark_); }

  static Mark MarkOf(const Event* event) {
    return event != nullptr ? static_cast<const ComputeEvent*>(event)->mark_ : Mark{};
  }

 private:
  const std::shared_ptr<CudaDevice> device_;
  const Mark mark_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<CudaDevice>> CudaDevice::Open(int index, uint64_t memory_limit) {
  WEFT_ASSIGN_OR_RETURN(const RuntimeApi* api, RuntimeApi::Get());
  WEFT_ASSIGN_OR_RETURN(const int count, api->CountDevices());
  if (index < 0 || index >= count) {
    return InvalidArgument("there is no cuda:", index, "; the last GPU is cuda:", count - 1);
  }
  const CurrentDevice current(*api, index);
  WEFT_RETURN_IF_ERROR(api->Check(current.error(), absl::StrCat("opening cuda:", index)));
  AwaitTeardowns();  // A device that has just been closed may still hold the GPU's memory.
  AwaitTeardownsAtExit();
  std::shared_ptr<CudaDevice> device(new CudaDevice(*api, index, memory_limit), DeleteInBackground);
  WEFT_RETURN_IF_ERROR(device->Start());
  return device;
}

CudaDevice::CudaDevice(const RuntimeApi& api, int index, uint64_t memory_limit)
    : context_(api, index),
      info_{.name = context_.name(), .index = index},
      memory_({.limit = memory_limit,
               .obtain = [this](size_t size) { return ObtainArena(size); },
               .release = [this](const Arena& arena) { ReleaseArena(arena); }}),
      pinned_({.limit = kStagingBytes,
               .obtain =
                   [this](size_t size) { return AllocatePinned(context_, size, info_.numa_node); },
               .release =
                   [this](const Arena& arena) { FreePinned(context_, arena.data, arena.size); }}) {}

absl::Status CudaDevice::Start() {
  const RuntimeApi& api = context_.api();
  cudaDeviceProp properties = {};
  WEFT_RETURN_IF_ERROR(context_.Call("reading its properties", api.cudaGetDeviceProperties,
                                     &properties, info_.index));
  info_.model = properties.name;
  if (properties.major < kOldestArchitecture) {
    return absl::FailedPreconditionError(absl::StrCat(
        info_.name, " (", info_.model, ") has compute capability ", properties.major, ".",
        properties.minor, ", but the kernels need ", kOldestArchitecture, ".0 or later"));
  }
  char address[32] = {};
  WEFT_RETURN_IF_ERROR(context_.Call("reading its PCI address", api.cudaDeviceGetPCIBusId, address,
                                     static_cast<int>(sizeof(address)), info_.index));
  info_.pci_address = absl::AsciiStrToLower(address);
  info_.numa_node = NumaNodeOf(info_.pci_address);
  rdma_.Start(properties);
  WEFT_RETURN_IF_ERROR(compute_.Start());
  return copier_.Start();
}

absl::StatusOr<StorageRef> CudaDevice::Allocate(size_t size) {
  WEFT_RETURN_IF_ERROR(status());
  const absl::StatusOr<std::byte*> data = memory_.Take(size);
  if (data.ok()) return StorageRef(new Block(shared_from_this(), memory_, *data, size, this));
  if (!absl::IsResourceExhausted(data.status())) return data.status();

  WEFT_ASSIGN_OR_RETURN(const Usage now, usage());
  std::string message = absl::StrCat("out of memory: ", info_.name, " needs ", FormatBytes(size),
                                     ", but has ", FormatBytes(now.free_bytes), " free",
                                     now.free_bytes >= size ? ", in smaller pieces" : "", "; ",
                                     FormatBytes(now.bytes_in_use), " of its ",
                                     FormatBytes(now.total_bytes), " is in use here");
  if (memory_.limit() != 0) {
    absl::StrAppend(&message, ", under a memory limit of ", FormatBytes(memory_.limit()));
  }
  return absl::ResourceExhaustedError(message);
}

absl::StatusOr<StorageRef> CudaDevice::Staging::Allocate(size_t size) {
  WEFT_RETURN_IF_ERROR(device_.status());
  const absl::StatusOr<std::byte*> data = device_.pinned_.Take(size);
  if (!data.ok()) {
    return Annotate(data.status(),
                    absl::StrCat(device_.info_.name, " has no room for ", FormatBytes(size),
                                 " in its staging pool of ", FormatBytes(kStagingBytes)));
  }
  return StorageRef(new Block(device_.shared_from_this(), device_.pinned_, *data, size, nullptr));
}

absl::StatusOr<Device::Usage> CudaDevice::usage() const {
  size_t unallocated = 0;
  size_t total = 0;
  WEFT_RETURN_IF_ERROR(context_.Call("reading its memory's use", context_.api().cudaMemGetInfo,
                                     &unallocated, &total));
  const ArenaPool::Stats pool = memory_.stats();
  uint64_t attainable = pool.bytes_in_arenas + unallocated - (unallocated % ArenaPool::kGranule);
  if (memory_.limit() != 0) attainable = std::min(attainable, memory_.limit());
  return Usage{.total_bytes = total,
               .free_bytes = attainable - std::min(attainable, pool.bytes_in_use),
               .bytes_in_use = pool.bytes_in_use};
}

absl::StatusOr<std::unique_ptr<Device::Event>> CudaDevice::Record() {
  WEFT_ASSIGN_OR_RETURN(const Mark mark, compute_.stream().Record());
  return std::make_unique<ComputeEvent>(shared_from_this(), mark);
}

void CudaDevice::WhenReached(const Event& event, Done done) {
  poller_.WhenReached(ComputeEvent::MarkOf(&event), std::move(done));
}

void CudaDevice::Copy(void* to, const void* from, size_t size, Direction direction,
                      const Event* after, Done done) {
  copier_.Copy({static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size, direction},
               ComputeEvent::MarkOf(after), std::move(done));
}

absl::StatusOr<int> CudaDevice::ExportDmaBuf(const Arena& arena) {
  const std::optional<Arena> found = memory_.Find(arena.data);
  if (!found || found->data != arena.data || found->size != arena.size) {
    return InvalidArgument("that is not an arena of ", info_.name);
  }
  return rdma_.ExportDmaBuf(arena);
}

std::shared_ptr<void> CudaDevice::WatchArenas(absl::AnyInvocable<void(uint64_t)> before_freeing) {
  const std::lock_guard lock(watchers_->mutex);
  const auto entry =
      watchers_->callbacks.insert(watchers_->callbacks.end(), std::move(before_freeing));
  return {&*entry, [watchers = watchers_, entry](void*) {
            const std::lock_guard lock(watchers->mutex);
            watchers->callbacks.erase(entry);
          }};
}

absl::StatusOr<std::byte*> CudaDevice::ObtainArena(size_t size) {
  void* data = nullptr;
  WEFT_RETURN_IF_ERROR(context_.Call("allocating", context_.api().cudaMalloc, &data, size));
  rdma_.Prepare(data);
  return static_cast<std::byte*>(data);
}

// cudaFree waits for the kernels that may still be using the arena.
void CudaDevice::ReleaseArena(const Arena& arena) {
  {
    const std::lock_guard lock(watchers_->mutex);
    for (auto& callback : watchers_->callbacks) callback(arena.id);
  }
  context_.Release(context_.api().cudaFree, arena.data);
}

}  // namespace weft::cuda
