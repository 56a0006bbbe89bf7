#include "core/tensor/device_copy.h"

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

void CopyInto(Allocator& allocator, Tensor tensor, CopyCallback done) {
  absl::StatusOr<Tensor> copy = Tensor::Allocate(tensor.dtype(), tensor.shape(), allocator);
  if (!copy.ok()) return done(std::move(copy));
  CopyAcross(std::move(tensor), *std::move(copy), std::move(done));
}

absl::StatusOr<Tensor> Finish(std::pair<Tensor, Tensor> from_and_to, const absl::Status& status) {
  if (!status.ok()) return status;
  return std::move(from_and_to.second);
}

}  // namespace

void CopyAcross(Tensor from, Tensor to, CopyCallback done) {
  using enum Device::Direction;
  Device* device = from.device() != nullptr ? from.device() : to.device();
  if (device == nullptr || (to.device() != nullptr && to.device() != device) ||
      from.byte_size() != to.byte_size()) {
    return done(absl::InternalError(absl::StrCat("no one GPU can copy ", from.type_string(), " to ",
                                                 to.type_string(), " from where they are")));
  }
  if (to.byte_size() == 0) return done(std::move(to));
  absl::StatusOr<std::unique_ptr<Device::Event>> event = device->Record();
  if (!event.ok()) return done(event.status());

  const Device::Direction direction = from.device() == nullptr ? kToDevice
                                      : to.device() == nullptr ? kToHost
                                                               : kWithinDevice;
  void* target = to.mutable_data();
  const void* source = from.data();
  const size_t size = to.byte_size();
  const Device::Event* after = event->get();
  device->Copy(target, source, size, direction, after,
               [held = std::pair(std::move(from), std::move(to)), event = *std::move(event),
                done = std::move(done)](const absl::Status& status) mutable {
                 // In two steps, as the caller may take `done` to mean that nothing else holds
                 // its tensors.
                 absl::StatusOr<Tensor> result = Finish(std::move(held), status);
                 done(std::move(result));
               });
}

void CopyToDevice(Tensor tensor, Device& device, CopyCallback done) {
  if (tensor.device() == &device) return done(std::move(tensor));
  CopyInto(device, std::move(tensor), std::move(done));
}

void CopyToHost(Tensor tensor, Allocator& allocator, CopyCallback done) {
  if (tensor.device() == nullptr) return done(std::move(tensor));
  CopyInto(allocator, std::move(tensor), std::move(done));
}

}  // namespace weft
