#include "core/transport/conformance/buffer.h"

#include <future>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/tensor/device_copy.h"

namespace weft::conformance {
namespace {

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  throw std::runtime_error(absl::StrCat("the GPU failed: ", result.status().message()));
}

void CopyAndWait(Tensor from, Tensor to) {
  std::promise<absl::StatusOr<Tensor>> copied;
  std::future<absl::StatusOr<Tensor>> result = copied.get_future();
  CopyAcross(std::move(from), std::move(to),
             [copied = std::move(copied)](absl::StatusOr<Tensor> copy) mutable {
               copied.set_value(std::move(copy));
             });
  OrThrow(result.get());
}

}  // namespace

Buffer::Buffer(size_t size, size_t offset, Device* device)
    : block_(size, offset), lent_{block_.view()} {
  if (device == nullptr) return;
  const auto whole = static_cast<int64_t>(block_.with_guards().size);
  const auto first = static_cast<int64_t>(offset);
  on_gpu_ = OrThrow(Tensor::Allocate(DType::kUint8, {first + whole}, *device)).View({whole}, first);
  Upload();
  lent_ = OrThrow(LentView::Of(on_gpu_.View({static_cast<int64_t>(size)}, Block::kGuardSize)));
}

Tensor Buffer::HostTensor() const {
  const plugin::TensorView whole = block_.with_guards();
  return {DType::kUint8, on_gpu_.shape(),
          WrapStorage(whole.data, whole.size, Storage::Access::kWritable, [] {})};
}

void Buffer::Upload() {
  if (on_gpu_) CopyAndWait(HostTensor(), on_gpu_);
}

void Buffer::Download() {
  if (on_gpu_) CopyAndWait(on_gpu_, HostTensor());
}

void Buffer::Fill(uint64_t seed) {
  conformance::Fill(block_.view(), seed);
  Upload();
}

std::optional<uint64_t> Buffer::FirstMismatch(uint64_t seed) {
  Download();
  return conformance::FirstMismatch(block_.view(), seed);
}

void Buffer::Write(std::string_view bytes) {
  bytes.copy(static_cast<char*>(block_.view().data), view().size);
  Upload();
}

std::string Buffer::Read() {
  Download();
  return {static_cast<const char*>(block_.view().data), view().size};
}

bool Buffer::GuardsIntact() {
  Download();
  return block_.GuardsIntact();
}

}  // namespace weft::conformance
