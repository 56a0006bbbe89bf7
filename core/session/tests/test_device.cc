#include "core/session/tests/test_device.h"

#include <functional>
#include <utility>

#include "core/base/status.h"
#include "core/executor/device_registry.h"
#include "core/tensor/simulated_device.h"

namespace weft::testing {
namespace {

using Body = std::function<absl::Status(SimulatedDevice&, KernelContext&)>;

class DeviceKernel final : public Kernel {
 public:
  DeviceKernel(std::shared_ptr<SimulatedDevice> device, Body body)
      : device_(std::move(device)), body_(std::move(body)) {}

  absl::Status Compute(KernelContext& context) const override { return body_(*device_, context); }

 private:
  std::shared_ptr<SimulatedDevice> device_;
  Body body_;
};

// Aborts unless the tensor is on the device.
std::span<float> Reveal(const SimulatedDevice& device, const Tensor& tensor) {
  if (tensor.size() == 0) return {};
  return {reinterpret_cast<float*>(device.Reveal(tensor.data(), tensor.byte_size())),
          static_cast<size_t>(tensor.size())};
}

template <typename Operation>
absl::Status Binary(SimulatedDevice& device, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(Tensor result,
                        Tensor::Allocate(DType::kFloat32, context.input(0).shape(), device));
  // Like a real kernel, it holds no tensor: only the stream's order keeps the memory its own.
  device.Launch([a = Reveal(device, context.input(0)), b = Reveal(device, context.input(1)),
                 out = Reveal(device, result)] {
    for (size_t i = 0; i < out.size(); ++i) out[i] = Operation()(a[i], b[i % b.size()]);
  });
  context.SetOutput(0, std::move(result));
  return absl::OkStatus();
}

absl::Status Reshape(SimulatedDevice&, KernelContext& context) {
  const std::span<const int64_t> sizes = context.input(1).values<int64_t>();
  context.SetOutput(0, context.input(0).View({sizes.begin(), sizes.end()}));
  return absl::OkStatus();
}

absl::Status Fault(SimulatedDevice& device, KernelContext& context) {
  device.Launch([&device] { device.Fail(absl::InternalError("an illegal address was read")); });
  context.SetOutput(0, context.input(0));
  return absl::OkStatus();
}

class TestPlugin final : public DevicePlugin {
 public:
  absl::StatusOr<int> Count() const override { return kTestDeviceCount; }

  absl::StatusOr<std::shared_ptr<Device>> Open(int index, uint64_t memory_limit) const override {
    SimulatedDevice::Options options{.index = index};
    if (memory_limit != 0) options.memory_bytes = memory_limit;
    return SimulatedDevice::Create(options);
  }

  std::optional<DeviceSignature> Supports(const Graph& graph, const Node& node) const override {
    if (node.Is("Reshape")) return DeviceSignature{.host_inputs = {1}};
    // It claims those on integers too, which placement must not take it up on.
    if (node.Is("Add") || node.Is("Mul") || node.Is("Sqrt")) return DeviceSignature();
    return std::nullopt;
  }

  void RegisterKernels(const std::shared_ptr<Device>& opened,
                       KernelRegistry& registry) const override {
    const auto add = [&](std::string op, const Body& body) {
      const auto device = std::static_pointer_cast<SimulatedDevice>(opened);
      registry.Register({
          .op = std::move(op),
          .create = [=](KernelSetup&) -> absl::StatusOr<std::unique_ptr<Kernel>> {
            return std::make_unique<DeviceKernel>(device, body);
          },
          .run_inline = true,
      });
    };
    add("Add", Binary<std::plus<float>>);
    add("Mul", Binary<std::multiplies<float>>);
    add("Reshape", Reshape);
    add("Sqrt", Fault);
  }
};

const TestPlugin kPlugin;
[[maybe_unused]] const bool kRegistered = (RegisterDevicePlugin(kTestDevice, kPlugin), true);

}  // namespace
}  // namespace weft::testing

const weft::DevicePlugin* WeftGetDevicePlugin(int revision) {
  return revision == weft::kDevicePluginRevision ? &weft::testing::kPlugin : nullptr;
}
