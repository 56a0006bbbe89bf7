#include "plugins/cuda/api/runtime.h"

#include <cudaTypedefs.h>

#include <atomic>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"

namespace weft::cuda {
namespace {

constexpr int kMajorVersion = CUDART_VERSION / 1000;

bool ThreadHasContext(const RuntimeApi& api, int usable_device) {
  static std::atomic<void*> function = nullptr;
  if (function == nullptr) {
    // On another thread, since the search may itself give a thread a context.
    std::thread([&] {
      if (api.cudaSetDevice(usable_device) != cudaSuccess) return;
      function = api.FindInDriver("cuCtxGetCurrent");
    }).join();
  }
  const auto get_current = reinterpret_cast<PFN_cuCtxGetCurrent_v4000>(function.load());
  CUcontext context = nullptr;
  return get_current != nullptr && get_current(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

absl::StatusOr<const RuntimeApi*> RuntimeApi::Get() {
  static const absl::NoDestructor<absl::StatusOr<RuntimeApi>> api(LoadTable<RuntimeApi>(
      {"WEFT_CUDA_RUNTIME_LIBRARY", absl::StrCat("libcudart.so.", kMajorVersion)}));
  if (!api->ok()) return api->status();
  return &api->value();
}

absl::StatusOr<int> RuntimeApi::CountDevices() const {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return absl::UnavailableError(
        absl::StrCat("there is no NVIDIA driver, or it is too old for CUDA ", kMajorVersion,
                     "; `nvidia-smi` shows which is installed"));
  }
  if (error == cudaErrorNoDevice || (error == cudaSuccess && count == 0)) {
    return absl::UnavailableError(
        "the NVIDIA driver shows no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES");
  }
  if (error != cudaSuccess) return absl::UnavailableError(Check(error, "starting CUDA").message());
  return count;
}

absl::Status RuntimeApi::Check(cudaError_t error, std::string_view what) const {
  if (error == cudaSuccess) return absl::OkStatus();
  // Otherwise the next library to look, such as PyTorch, would take the error for its own.
  cudaGetLastError();
  return absl::Status(error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                                         : absl::StatusCode::kInternal,
                      absl::StrCat(what, " failed: ", cudaGetErrorString(error), " (",
                                   cudaGetErrorName(error), ")"));
}

void* RuntimeApi::FindInDriver(const char* name) const {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
  return function;
}

CurrentDevice::CurrentDevice(const RuntimeApi& api, int index) : api_(api) {
  if (ThreadHasContext(api, index) && api.cudaGetDevice(&previous_) == cudaSuccess &&
      previous_ == index) {
    previous_ = -1;
    return;
  }
  error_ = api.cudaSetDevice(index);
}

CurrentDevice::~CurrentDevice() {
  if (previous_ >= 0) api_.cudaSetDevice(previous_);
}

}  // namespace weft::cuda
