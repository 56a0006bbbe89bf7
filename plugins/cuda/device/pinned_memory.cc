#include "plugins/cuda/device/pinned_memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <vector>

#include "core/base/status.h"
#include "core/base/units.h"

namespace weft::cuda {
namespace {

// Only a preference: containers often forbid the call.
void PreferNode(void* data, size_t size, int node) {
  constexpr int kBits = 64;
  std::vector<uint64_t> mask((node / kBits) + 1);
  mask.back() = uint64_t{1} << (node % kBits);
  // The kernel reads one bit fewer than it is told.
  syscall(SYS_mbind, data, size, MPOL_PREFERRED, mask.data(), (mask.size() * kBits) + 1, 0);
}

}  // namespace

int NumaNodeOf(const std::string& pci_address) {
  std::ifstream file(absl::StrCat("/sys/bus/pci/devices/", pci_address, "/numa_node"));
  int node = -1;
  return file >> node ? node : -1;
}

// cudaHostAlloc would put the pages wherever the calling thread happens to run.
absl::StatusOr<std::byte*> AllocatePinned(Context& context, size_t size, int numa_node) {
  WEFT_RETURN_IF_ERROR(context.status());
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat("the system refused ", FormatBytes(size)));
  }
  if (numa_node >= 0) PreferNode(data, size, numa_node);
  // After a fork, a write would otherwise move this process to pages that the GPU does not know.
  madvise(data, size, MADV_DONTFORK);

  // The system may refuse to pin in several ways, none of which harms the GPU.
  const CurrentDevice current(context.api(), context.index());
  const absl::Status status =
      context.api().Check(context.api().cudaHostRegister(data, size, cudaHostRegisterPortable),
                          absl::StrCat("pinning ", FormatBytes(size), " of host memory"));
  if (status.ok()) return static_cast<std::byte*>(data);
  munmap(data, size);
  return absl::ResourceExhaustedError(status.message());
}

void FreePinned(Context& context, std::byte* data, size_t size) {
  context.Release(context.api().cudaHostUnregister, data);
  munmap(data, size);
}

}  // namespace weft::cuda
