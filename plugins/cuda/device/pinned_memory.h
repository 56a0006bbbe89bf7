// Host memory that the GPU can copy to and from by itself.

#ifndef PLUGINS_CUDA_DEVICE_PINNED_MEMORY_H_
#define PLUGINS_CUDA_DEVICE_PINNED_MEMORY_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "plugins/cuda/device/context.h"

namespace weft::cuda {

// The NUMA node of a PCI device, or -1.
int NumaNodeOf(const std::string& pci_address);

// Whole pages, on `numa_node` if it is not -1 and has room.
absl::StatusOr<std::byte*> AllocatePinned(Context& context, size_t size, int numa_node);
void FreePinned(Context& context, std::byte* data, size_t size);

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_PINNED_MEMORY_H_
