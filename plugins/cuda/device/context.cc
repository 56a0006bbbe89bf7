#include "plugins/cuda/device/context.h"

#include "core/base/status.h"

namespace weft::cuda {

Context::Context(const RuntimeApi& api, int index)
    : api_(api), index_(index), name_(absl::StrCat("cuda:", index)) {}

absl::Status Context::status() const {
  return has_failed_.load(std::memory_order_acquire) ? failure_ : absl::OkStatus();
}

absl::Status Context::Check(cudaError_t error, std::string_view what) {
  const absl::Status result = api_.Check(error, what);
  if (result.ok() || absl::IsResourceExhausted(result)) return Annotate(result, name_);
  std::call_once(first_failure_, [&] {
    failure_ = absl::InternalError(
        absl::StrCat(name_, ": ", result.message(), "; this process cannot use the GPU any more"));
    has_failed_.store(true, std::memory_order_release);
  });
  return failure_;
}

}  // namespace weft::cuda
