// What the CUDA double offers beside CUDA's own functions, for tests and for doubles of libraries
// that are built on CUDA. Link //plugins/cuda/double to call these.
//
// The double reads three variables when it starts, so that they reach child processes:
//
//   WEFT_CUDA_DOUBLE_DEVICES      How many GPUs there are. The default is 8; 0 means no driver.
//   WEFT_CUDA_DOUBLE_MEMORY_MIB   Each GPU's memory, such as "1024,1,1024". The last repeats. 2048
//   by default. WEFT_CUDA_DOUBLE_LATENESS_US  How long an idle stream waits before it starts. The
//   default is 200.

#ifndef PLUGINS_CUDA_DOUBLE_CONTROL_H_
#define PLUGINS_CUDA_DOUBLE_CONTROL_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)

namespace weft::cuda_double {

// Queues `work`, which runs on the stream's own thread. The stream is blocked until it returns.
void Enqueue(cudaStream_t stream, std::function<void()> work);

int DeviceOf(cudaStream_t stream);

// The bytes behind [data, data + size), as the hardware sees them. Aborts unless one allocation
// holds them all.
std::byte* Reveal(const void* data, size_t size);

// The GPU that has `data`, or -1 for any other address.
int DeviceOfMemory(const void* data);

// The size of the GPU's memory. It may be less than is allocated, and then no more can be.
void SetMemory(int device, uint64_t bytes);

// Makes every later call for the GPU fail, and drops the work that its streams have not begun, as
// an illegal address does. cudaSuccess mends it, which only a new process would do for a real one.
void SetStickyError(int device, cudaError_t error);

struct Counts {
  uint64_t allocations = 0;  // Calls of cudaMalloc that succeeded.
  uint64_t frees = 0;
  uint64_t allocated_bytes = 0;    // Now.
  uint64_t synchronous_bytes = 0;  // Now, of those with CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
  uint64_t pinned_bytes = 0;       // Now.
  uint64_t streams = 0;            // Now.
  uint64_t events = 0;             // Now.
  uint64_t event_queries = 0;
  uint64_t launches = 0;
  uint64_t flushes = 0;
  bool has_context = false;
};
Counts GetCounts(int device);

}  // namespace weft::cuda_double

#pragma GCC visibility pop

#endif  // PLUGINS_CUDA_DOUBLE_CONTROL_H_
