#include "core/session/server/device_work.h"

#include <string>
#include <utility>

#include "core/graph/graph.h"
#include "core/tensor/device_copy.h"

namespace weft::internal {
namespace {

void Copy(Tensor tensor, Device* device, Allocator& host, CopyCallback done) {
  if (device == nullptr) return CopyToHost(std::move(tensor), host, std::move(done));
  CopyToDevice(std::move(tensor), *device, std::move(done));
}

// A copy cannot be cancelled, but it ends by itself.
class CopyKernel final : public AsyncKernel {
 public:
  explicit CopyKernel(std::shared_ptr<Device> target) : target_(std::move(target)) {}

  void ComputeAsync(KernelContext& context, Done done) const override {
    CopyToOutput(context.input(0), target_.get(), context, std::move(done));
  }

 private:
  std::shared_ptr<Device> target_;  // Null for the host.
};

KernelDef DefineCopy(std::string_view op, std::shared_ptr<Device> target) {
  return {
      .op = std::string(op),
      .domain = std::string(kInternalDomain),
      .create = [target =
                     std::move(target)](KernelSetup&) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        return std::make_unique<CopyKernel>(target);
      },
      .min_inputs = 1,
      .max_inputs = 1,
      .max_outputs = 1,
      .run_inline = true,
  };
}

}  // namespace

void CopyToOutput(Tensor tensor, Device* device, KernelContext& context, AsyncKernel::Done done) {
  Copy(std::move(tensor), device, context.allocator(),
       [&context, done = std::move(done)](absl::StatusOr<Tensor> copy) mutable {
         if (copy.ok()) context.SetOutput(0, std::exchange(*copy, Tensor()));
         done(copy.status());
       });
}

void RegisterCopyKernels(const std::shared_ptr<Device>& device, KernelRegistry& registry) {
  registry.Register(DefineCopy(kToDeviceOp, device));
  registry.Register(DefineCopy(kToHostOp, nullptr));
}

Future<Tensor> MoveTo(const Future<Tensor>& value, std::shared_ptr<Device> device,
                      std::shared_ptr<Allocator> host) {
  Promise<Tensor> promise;
  Future<Tensor> moved = promise.future();
  value.OnReady([device = std::move(device), host = std::move(host),
                 promise = std::move(promise)](const absl::StatusOr<Tensor>& tensor) mutable {
    if (!tensor.ok()) return promise.Set(tensor.status());
    Copy(*tensor, device.get(), *host, std::move(promise));
  });
  return moved;
}

void WhenCaughtUp(Device& device, Device::Done done) {
  absl::StatusOr<std::unique_ptr<Device::Event>> event = device.Record();
  if (!event.ok()) return done(event.status());
  const Device::Event& end = **event;
  device.WhenReached(end, [event = *std::move(event), done = std::move(done)](
                              const absl::Status& status) mutable { done(status); });
}

}  // namespace weft::internal
