// A GPU for tests. Its memory faults when the host touches it, and its streams finish late.

#ifndef CORE_TENSOR_SIMULATED_DEVICE_H_
#define CORE_TENSOR_SIMULATED_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "core/tensor/device.h"

namespace weft {

class SimulatedDevice : public Device {
 public:
  struct Options {
    int index = 0;
    uint64_t memory_bytes = uint64_t{1} << 30;
    uint64_t staging_bytes = uint64_t{64} << 20;
    // How long each piece of a stream's work waits before it runs.
    absl::Duration lateness = absl::Microseconds(200);
    // Whether ExportDmaBuf works. It gives a memfd, which no real card accepts.
    bool has_dma_buf = true;
  };

  struct Counts {
    uint64_t copies = 0;
    uint64_t flushes = 0;
    uint64_t arenas = 0;  // Now.
  };

  static std::shared_ptr<SimulatedDevice> Create(const Options& options);

  // Queues a kernel on the compute stream. It reads and writes GPU memory through Reveal.
  virtual void Launch(absl::AnyInvocable<void()> kernel) = 0;

  // The bytes behind [data, data + size), as the hardware sees them. Aborts unless one arena holds
  // them all.
  virtual std::byte* Reveal(const void* data, size_t size) const = 0;

  // Breaks the device for good, as an illegal address does.
  virtual void Fail(absl::Status cause) = 0;

  virtual Counts counts() const = 0;
};

}  // namespace weft

#endif  // CORE_TENSOR_SIMULATED_DEVICE_H_
