#include "plugins/nccl/gpu_claim.h"

#include <map>
#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"

namespace weft::plugin::nccl {
namespace {

struct Queues {
  std::mutex mutex;
  std::map<int, std::vector<const GpuClaim*>> by_device;  // All but the last are leaving.
};

Queues& queues() {
  static absl::NoDestructor<Queues> queues;
  return *queues;
}

}  // namespace

std::unique_ptr<GpuClaim> GpuClaim::Make(int device) {
  const std::lock_guard lock(queues().mutex);
  std::vector<const GpuClaim*>& queue = queues().by_device[device];
  if (!queue.empty() && !queue.back()->leaving()) return nullptr;
  std::unique_ptr<GpuClaim> claim(new GpuClaim(device));
  queue.push_back(claim.get());
  return claim;
}

bool GpuClaim::granted() const {
  const std::lock_guard lock(queues().mutex);
  const std::vector<const GpuClaim*>& queue = queues().by_device[device_];
  return !queue.empty() && queue.front() == this;
}

void GpuClaim::Release() {
  const std::lock_guard lock(queues().mutex);
  std::erase(queues().by_device[device_], this);
}

}  // namespace weft::plugin::nccl
