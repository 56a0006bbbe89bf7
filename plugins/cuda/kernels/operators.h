// Which nodes run on a GPU, and their kernels. These are as in DevicePlugin.

#ifndef PLUGINS_CUDA_KERNELS_OPERATORS_H_
#define PLUGINS_CUDA_KERNELS_OPERATORS_H_

#include <memory>
#include <optional>

#include "core/executor/device_plugin.h"
#include "plugins/cuda/device/cuda_device.h"

namespace weft::cuda {

std::optional<DeviceSignature> SignatureOf(const Graph& graph, const Node& node);

void RegisterOperators(std::shared_ptr<CudaDevice> device, KernelRegistry& registry);

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_KERNELS_OPERATORS_H_
