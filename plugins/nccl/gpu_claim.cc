#include "plugins/nccl/gpu_claim.h"

#include <mutex>
#include <set>

#include "absl/base/no_destructor.h"

namespace weft::plugin::nccl {

std::shared_ptr<void> ClaimGpu(int device) {
  struct Claims {
    std::mutex mutex;
    std::set<int> devices;
  };
  static absl::NoDestructor<Claims> claims;
  {
    const std::lock_guard lock(claims->mutex);
    if (!claims->devices.insert(device).second) return nullptr;
  }
  return {claims.get(), [device](Claims* owner) {
            const std::lock_guard lock(owner->mutex);
            owner->devices.erase(device);
          }};
}

}  // namespace weft::plugin::nccl
