#include "core/session/client/group_steps.h"

#include <functional>

#include "core/base/status.h"
#include "core/session/collective_kernels.h"

namespace weft::internal {

void GroupSteps::RegisterKernels(KernelRegistry& registry) {
  RegisterCollectiveKernels(group_->size(), std::bind_front(&GroupSteps::Run, shared_from_this()),
                            registry);
}

void GroupSteps::Attach(const std::shared_ptr<Epoch>& epoch) {
  epoch->SetOutsideWaits([weak = weak_from_this()](uint64_t step) {
    const auto self = weak.lock();
    return self != nullptr ? self->Explain(step) : Future<std::string>(std::string());
  });
  // It holds no handle of the Group, whose own threads call it.
  witness_ = std::make_shared<Traffic::Witness>([weak = std::weak_ptr(epoch)] {
    constexpr int kOnlyWorker[] = {0};
    const auto live = weak.lock();
    return live != nullptr ? live->Inquire(kOnlyWorker) : Future<Activities>(Activities());
  });
  group_->traffic().AddWitness(witness_);
}

Future<std::string> GroupSteps::Explain(uint64_t step) {
  std::unique_lock lock(mutex_);
  const auto entry = places_.find(step);
  if (entry == places_.end()) return Future<std::string>(std::string());
  const uint64_t place = entry->second;
  lock.unlock();
  return group_->traffic().ExplainStep(place);
}

void GroupSteps::Forfeit(uint64_t place, const absl::Status& cause) {
  group_->AbortStep(place,
                    Annotate(cause, absl::StrCat("the step failed on rank ", group_->rank())));
}

void GroupSteps::Bind(uint64_t step, uint64_t place) {
  const std::lock_guard lock(mutex_);
  places_[step] = place;
}

void GroupSteps::Watch(uint64_t step, uint64_t place, const Future<>& ended) {
  ended.OnReady([self = shared_from_this(), step, place](const absl::Status& status) {
    {
      const std::lock_guard lock(self->mutex_);
      self->places_.erase(step);
    }
    if (!status.ok()) self->Forfeit(place, status);
  });
}

void GroupSteps::Run(uint64_t step, comm::CollectiveCall call, comm::RecvCallback done) {
  std::unique_lock lock(mutex_);
  const auto place = places_.find(step);
  const bool is_live = place != places_.end();
  if (is_live) call.step = place->second;
  lock.unlock();
  if (!is_live) return done(absl::AbortedError("its step has failed"));
  group_->StartCollective(std::move(call), std::move(done));
}

}  // namespace weft::internal
