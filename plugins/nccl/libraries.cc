#include "plugins/nccl/libraries.h"

#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "plugins/cuda/api/runtime.h"
#include "plugins/nccl/api.h"

namespace weft::plugin::nccl {
namespace {

// Earlier releases predate CUDA 13.
constexpr int kOldestVersion = NCCL_VERSION(2, 27, 0);

Status Unavailable(std::string_view why) { return {Code::kUnavailable, std::string(why)}; }

}  // namespace

Status Libraries::Load(Libraries* libraries) {
  const absl::StatusOr<const cuda::RuntimeApi*> cuda = cuda::RuntimeApi::Get();
  if (!cuda.ok()) return Unavailable(cuda.status().message());
  const absl::StatusOr<int> devices = (*cuda)->CountDevices();
  if (!devices.ok()) return Unavailable(devices.status().message());
  const absl::StatusOr<NcclApi> nccl = NcclApi::Load();
  if (!nccl.ok()) return Unavailable(nccl.status().message());

  int code = 0;
  if (nccl->ncclGetVersion(&code) != ncclSuccess || code < kOldestVersion) {
    return Unavailable(absl::StrCat("NCCL's version code is ", code, "; install 2.27 or later"));
  }
  // It overrides our configuration, and nothing may abort a call that is blocked.
  const char* blocking = std::getenv("NCCL_COMM_BLOCKING");
  if (blocking != nullptr && std::string_view(blocking) == "1") {
    return Unavailable("NCCL_COMM_BLOCKING is 1, so a dead peer would hang this host; unset it");
  }
  *libraries = {*cuda, std::make_shared<NcclApi>(*nccl),
                absl::StrCat(code / 10000, ".", code / 100 % 100, ".", code % 100)};
  return {};
}

}  // namespace weft::plugin::nccl
