#ifndef PLUGINS_CUDA_DEVICE_CONTEXT_H_
#define PLUGINS_CUDA_DEVICE_CONTEXT_H_

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "plugins/cuda/api/runtime.h"

namespace weft::cuda {

// What the parts of one device share: the way to call CUDA for it, and whether it has failed.
// Thread-safe.
class Context {
 public:
  Context(const RuntimeApi& api, int index);

  const RuntimeApi& api() const { return api_; }
  int index() const { return index_; }
  const std::string& name() const { return name_; }

  absl::Status status() const;

  // Calls `function(arguments...)` with this GPU current, unless the device has failed.
  template <typename Function, typename... Arguments>
  absl::Status Call(std::string_view what, Function function, Arguments... arguments) {
    if (has_failed_.load(std::memory_order_acquire)) return status();
    const CurrentDevice current(api_, index_);
    return Check(current.error() != cudaSuccess ? current.error() : function(arguments...), what);
  }

  // For a call that releases something, which is worth trying whatever has happened.
  template <typename Function, typename Handle>
  void Release(Function function, Handle handle) {
    const CurrentDevice current(api_, index_);
    if (current.error() == cudaSuccess) function(handle);
  }

  // Any error but a lack of memory fails the device for good: CUDA reports a kernel's fault from
  // whichever call comes next, and does not recover from it.
  absl::Status Check(cudaError_t error, std::string_view what);

 private:
  const RuntimeApi& api_;
  const int index_;
  const std::string name_;
  std::atomic<bool> has_failed_ = false;
  std::once_flag first_failure_;
  absl::Status failure_;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CONTEXT_H_
