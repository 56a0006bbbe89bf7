// The entry point of libweft-device-cuda.so.

#include "core/base/status.h"
#include "core/executor/device_plugin.h"
#include "plugins/cuda/api/runtime.h"
#include "plugins/cuda/device/cuda_device.h"
#include "plugins/cuda/kernels/operators.h"

namespace weft::cuda {
namespace {

class CudaPlugin final : public DevicePlugin {
 public:
  absl::StatusOr<int> Count() const override {
    WEFT_ASSIGN_OR_RETURN(const RuntimeApi* api, RuntimeApi::Get());
    return api->CountDevices();
  }

  absl::StatusOr<std::shared_ptr<Device>> Open(int index, uint64_t memory_limit) const override {
    return CudaDevice::Open(index, memory_limit);
  }

  std::optional<DeviceSignature> Supports(const Graph& graph, const Node& node) const override {
    return SignatureOf(graph, node);
  }

  void RegisterKernels(const std::shared_ptr<Device>& device,
                       KernelRegistry& registry) const override {
    RegisterOperators(std::static_pointer_cast<CudaDevice>(device), registry);
  }
};

constexpr CudaPlugin kPlugin;

}  // namespace
}  // namespace weft::cuda

const weft::DevicePlugin* WeftGetDevicePlugin(int revision) {
  return revision == weft::kDevicePluginRevision ? &weft::cuda::kPlugin : nullptr;
}
