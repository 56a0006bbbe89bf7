#ifndef CORE_TRANSPORT_CONFORMANCE_BUFFER_H_
#define CORE_TRANSPORT_CONFORMANCE_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/tensor/device.h"
#include "core/transport/conformance/block.h"
#include "core/transport/device_table.h"

namespace weft::conformance {

// A Block in host memory or on a GPU. Each method waits for its copies, and throws
// std::runtime_error if the GPU fails.
class Buffer {
 public:
  // A null `device` means host memory.
  Buffer(size_t size, size_t offset, Device* device);

  const plugin::TensorView& view() const { return lent_.view; }

  void Fill(uint64_t seed);
  std::optional<uint64_t> FirstMismatch(uint64_t seed);
  // `bytes` are as many as the buffer has.
  void Write(std::string_view bytes);
  std::string Read();
  bool GuardsIntact();

 private:
  Tensor HostTensor() const;
  void Upload();
  void Download();

  Block block_;    // The memory itself, or the host's copy of `on_gpu_`.
  Tensor on_gpu_;  // With its guards.
  LentView lent_;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_BUFFER_H_
