// How an Epoch ends an operation that is late, and finds out why it is.

#include <algorithm>
#include <numeric>

#include "core/base/status.h"
#include "core/session/client/epoch.h"

namespace weft::internal {
namespace {

absl::Status TimedOut(const Epoch::Options& options, std::string_view detail) {
  return absl::DeadlineExceededError(absl::StrCat(options.description, " did not end within ",
                                                  absl::FormatDuration(options.timeout), detail));
}

std::string AfterColon(std::string_view text) {
  return text.empty() ? "" : absl::StrCat(": ", text);
}

}  // namespace

std::vector<int> Epoch::AllWorkers() const {
  std::vector<int> workers(group_->size() - 1);
  std::iota(workers.begin(), workers.end(), 0);
  return workers;
}

Future<Activities> Epoch::Inquire(std::span<const int> workers, uint64_t first, uint64_t last) {
  Lock lock(mutex_);
  if (!end_cause_.ok()) return Future<Activities>(end_cause_);
  // Under the lock, which keeps OnEnd, and so the timer's end, waiting.
  const RollCalls::Call call = roll_calls_->Open(workers, timer_);
  lock.unlock();
  protocol::Request request;
  protocol::Inquiry& inquiry = *request.mutable_inquiry();
  inquiry.set_id(call.id);
  inquiry.set_first_operation(first);
  inquiry.set_last_operation(last);
  for (const int worker : workers) Notify(worker, request);
  return call.answers;
}

void Epoch::SetOutsideWaits(OutsideWaits explain) {
  const std::lock_guard lock(mutex_);
  outside_waits_ = std::move(explain);
}

absl::Status Epoch::NeverAdmitted(const Options& options) {
  const Future<Activities> answers = Inquire(AllWorkers());
  // Bounded even if this is the timer's thread, inside a user's callback.
  answers.WaitFor(RollCalls::kPatience + RollCalls::kPatience / 10);
  const std::string picture =
      answers.is_ready() ? ExplainParts({}, answers.Await().value_or(Activities()), *group_) : "";
  return TimedOut(options, absl::StrCat(": it never started, as ", max_steps_,
                                        " earlier steps are still in flight", AfterColon(picture)));
}

void Epoch::Expire(uint64_t id) {
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr || !pending->promise.is_pending()) return;
  // One more dependency keeps it from succeeding while the workers are asked.
  const bool awaits_others = pending->dependencies++ > 0;
  const std::vector<int> workers = awaits_others ? AllWorkers() : WorkersOf(pending->parts);
  lock.unlock();
  Inquire(workers, awaits_others ? 0 : id, id)
      .OnReady(
          [weak = weak_from_this(), id, awaits_others](const absl::StatusOr<Activities>& answers) {
            if (const auto self = weak.lock()) {
              self->FailLate(id, awaits_others, answers.value_or(Activities()));
            }
          });
}

void Epoch::FailLate(uint64_t id, bool awaits_others, const Activities& workers) {
  Lock lock(mutex_);
  const Pending* pending = Find(id);
  if (pending == nullptr) return;
  const Options options = pending->options;
  const std::vector<Part> parts(pending->parts.begin(), pending->parts.end());
  const OutsideWaits outside_waits = outside_waits_;
  lock.unlock();

  auto fail =
      [weak = weak_from_this(), id, options, awaits_others,
       ours = ExplainParts(parts, workers, *group_)](const absl::StatusOr<std::string>& outside) {
        const std::string_view picture = outside.ok() && !outside->empty() ? *outside : ours;
        const absl::Status error =
            TimedOut(options, absl::StrCat(awaits_others ? ", nor did a step that it needs" : "",
                                           AfterColon(picture)));
        if (const auto self = weak.lock()) self->Fail(id, error);
      };
  const bool computes =
      std::ranges::any_of(workers, [](const auto& worker) { return !worker.second.doing.empty(); });
  if (computes || outside_waits == nullptr) return fail(std::string());
  outside_waits(id).OnReady(std::move(fail));
}

}  // namespace weft::internal
