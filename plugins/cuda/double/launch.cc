// The double's kernels: the plugin's own device code, compiled for the host and found by name.

#include <cuda_runtime_api.h>

#include <cstring>
#include <string_view>

#include "plugins/cuda/device_code/catalog.h"
#include "plugins/cuda/double/machine.h"

namespace weft::cuda_double {
namespace {

thread_local const Memory* running_on = nullptr;

// Threads run one after another, so they cannot cooperate: every team has one.
struct LoneThread {
  int block() const { return block_number; }
  int blocks() const { return block_count; }
  int team() const { return thread_number; }
  int lane() const { return 0; }
  int width() const { return 1; }
  template <typename T>
  T Exchange(T, int) const {
    Misuse("a lone thread has no warp");
  }
  void Synchronize() const {}
  template <typename T>
  T* Shared() const {
    Misuse("a lone thread shares nothing");
  }

  int block_number, block_count, thread_number;
};

template <typename Kernel>
std::function<void()> Bind(const void* argument, int blocks, const Memory& memory) {
  static_assert(sizeof(Kernel) <= 4096 && std::is_trivially_copyable_v<Kernel>);
  return [kernel = *static_cast<const Kernel*>(argument), blocks, &memory] {
    running_on = &memory;
    for (int block = 0; block < blocks; ++block) {
      for (int thread = 0; thread < cuda::kBlockThreads; ++thread) {
        kernel.Run(cuda::Threads<LoneThread>{{block, blocks, thread}});
      }
    }
  };
}

struct Entry {
  std::string_view name;
  std::function<void()> (*bind)(const void* argument, int blocks, const Memory& memory);
};

#define WEFT_ENTRY(Kernel) {#Kernel, Bind<cuda::Kernel>},
constexpr Entry kEntries[] = {WEFT_CUDA_KERNELS(WEFT_ENTRY)};
#undef WEFT_ENTRY

}  // namespace

extern "C" {

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  Machine::Get().Current();
  constexpr uint32_t kFatbinMagic = 0xba55ed50;
  Require(reinterpret_cast<uintptr_t>(code) % 8 == 0 &&
              *static_cast<const uint32_t*>(code) == kFatbinMagic,
          "the code is not an aligned fatbin");
  *library = static_cast<cudaLibrary_t>(const_cast<void*>(code));
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  Require(library != nullptr, "the library has not been loaded");
  const Entry* entry = std::ranges::find(kEntries, name, &Entry::name);
  if (entry == std::end(kEntries)) return cudaErrorSymbolNotFound;
  *kernel = reinterpret_cast<cudaKernel_t>(const_cast<Entry*>(entry));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t handle) {
  Require(std::ranges::any_of(kEntries, [&](const Entry& entry) { return &entry == kernel; }),
          "the kernel did not come from cudaLibraryGetKernel");
  Require(grid.x >= 1 && grid.x <= INT32_MAX && grid.y == 1 && grid.z == 1 && shared_bytes == 0,
          "the kernels take a line of blocks, and no dynamic shared memory");
  Require(block.x * block.y == cuda::kBlockThreads && block.z == 1 &&
              (block.x == 1 || block.x == cuda::kWarpThreads || block.y == 1),
          "the kernels take teams of one thread, one warp or one block");
  Machine& machine = Machine::Get();
  const std::lock_guard lock(machine.mutex);
  Stream& stream = *machine.CurrentStream(handle);
  Gpu& gpu = machine.gpus[stream.device];
  ++gpu.counts.launches;
  return machine.Enqueue(stream, static_cast<const Entry*>(kernel)->bind(
                                     arguments[0], static_cast<int>(grid.x), gpu.memory));
}

}  // extern "C"

}  // namespace weft::cuda_double

void* weft::cuda::Region::HostAddress(int64_t index, size_t width) const {
  using cuda_double::Require;
  Require(cuda_double::running_on->Contains(data), "a kernel was given memory of another device");
  Require(index >= 0 && (index + 1) * width <= bytes, "a kernel went outside a tensor");
  Require((reinterpret_cast<uintptr_t>(data) & (width - 1)) == 0, "a kernel's access is unaligned");
  return static_cast<std::byte*>(data) + cuda_double::Memory::kSpan + (index * width);
}
