// Checks of a GPU and its kernels that are the same on real hardware and on a double.

#ifndef PLUGINS_CUDA_CHECKS_CHECKS_H_
#define PLUGINS_CUDA_CHECKS_CHECKS_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "core/executor/device_registry.h"
#include "core/executor/kernel_registry.h"
#include "plugins/cuda/checks/cases.h"

namespace weft::cuda {

class Checker {
 public:
  // Floats may differ by this much, relative to the larger of 1 and the expected value.
  static constexpr double kTolerance = 5e-5;

  explicit Checker(OpenedDevice gpu);

  const KernelRegistry& kernels() const { return kernels_; }

  // OK if the GPU takes the node, and does what the CPU does.
  absl::Status Compare(const KernelCase& test) const;

  // OK if `size` bytes survive a trip to the GPU, across it and back.
  absl::Status CopyAround(size_t size, bool pinned) const;

  // OK if asking for more than the GPU has is an error that does it no harm.
  absl::Status ExhaustMemory() const;

  absl::StatusOr<Tensor> ToDevice(const Tensor& tensor) const;
  static absl::StatusOr<Tensor> ToHost(const Tensor& tensor,
                                       Allocator& allocator = SystemAllocator());

 private:
  absl::StatusOr<std::vector<Tensor>> RunOnGpu(const Node& node, const DeviceSignature& signature,
                                               std::vector<Tensor> inputs) const;

  OpenedDevice gpu_;
  KernelRegistry kernels_;
};

// OK if the two have the same type, shape and elements. Any NaN equals any other.
absl::Status CompareTensors(const Tensor& actual, const Tensor& expected, double tolerance);

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_CHECKS_CHECKS_H_
