#include "core/session/diagnosis/roll_calls.h"

#include <utility>

namespace weft::internal {

RollCalls::Call RollCalls::Open(std::span<const int> ranks, Timer& timer) {
  if (ranks.empty()) return {.answers = Future<Activities>(Activities())};
  const std::lock_guard lock(mutex_);
  const uint64_t id = ++last_id_;
  Pending& pending = pending_[id];
  for (const int rank : ranks) pending.answers[rank].state = Activity::State::kSilent;
  pending.missing = pending.answers.size();
  timer.After(kPatience, [weak = weak_from_this(), id] {
    if (const auto self = weak.lock()) self->Close(id);
  });
  return {id, pending.promise.future()};
}

void RollCalls::Answer(uint64_t id, int rank, Activity activity) {
  {
    const std::lock_guard lock(mutex_);
    const auto entry = pending_.find(id);
    if (entry == pending_.end()) return;
    Pending& pending = entry->second;
    const auto answer = pending.answers.find(rank);
    if (answer == pending.answers.end() || answer->second.state != Activity::State::kSilent) return;
    answer->second = std::move(activity);
    if (--pending.missing > 0) return;
  }
  Close(id);
}

void RollCalls::Close(uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto entry = pending_.extract(id);
  lock.unlock();
  if (entry) entry.mapped().promise.Set(std::move(entry.mapped().answers));
}

void RollCalls::CloseAll() {
  std::unique_lock lock(mutex_);
  std::map<uint64_t, Pending> closed = std::exchange(pending_, {});
  lock.unlock();
  for (auto& [id, pending] : closed) pending.promise.Set(std::move(pending.answers));
}

}  // namespace weft::internal
