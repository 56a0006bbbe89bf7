// A library that stands in front of the real libibverbs and librdmacm, and makes a Soft-RoCE card
// act as other cards do. Name it in gdr.verbs_library and gdr.cm_library.

#ifndef PLUGINS_GDR_TESTS_VERBS_SHIM_H_
#define PLUGINS_GDR_TESTS_VERBS_SHIM_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>

namespace weft::plugin::gdr {

// The library exports one of these as `weft_verbs_shim`. Set it while no transport is at work.
struct VerbsShim {
  // Takes a memfd in place of a dma-buf. The variable is for other processes than the test's.
  bool has_dma_buf = std::getenv("WEFT_SHIM_HAS_DMA_BUF") != nullptr;
  // As nvidia-peermem: gives the pages behind a GPU's address, or null for any other.
  std::function<void*(void* address, size_t size)> peer_memory;
  // Negative: any number.
  std::atomic<int> queue_pairs_left = -1;
  // A deeper send queue is refused, whatever the card says that it allows.
  uint32_t deepest_queue = UINT32_MAX;

  std::atomic<int> dma_buf_attempts = 0;
  std::atomic<int> dma_buf_registrations = 0;
  std::atomic<int> peer_memory_registrations = 0;
  std::atomic<int> host_registrations = 0;
  std::atomic<int> live_gpu_registrations = 0;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_TESTS_VERBS_SHIM_H_
