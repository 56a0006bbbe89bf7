// How ranks stop waiting for one that has aborted a step, closed a subgroup or left.

#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/session/group/notes.h"
#include "core/session/group/traffic.h"

namespace weft::internal {
namespace {

// A note is one of these words, two numbers and some text.
constexpr const char* kAbort = "abort";        // The step, and the cause's code and message.
constexpr const char* kClosed = "closed";      // The scope, 0, and a Closure.
constexpr const char* kUnsent = "unsent";      // The key's step and id.
constexpr const char* kQuestion = "question";  // Its number, and 0.
constexpr const char* kAnswer = "answer";      // The same, and an Activity.

std::string MakeNote(const char* kind, uint64_t first, uint64_t second, std::string_view text) {
  return EncodeNote({kind, absl::StrCat(first), absl::StrCat(second), std::string(text)});
}

void PostToOthers(comm::Group& group, std::span<const int> ranks, const std::string& note) {
  if (!group.status().ok()) return;
  for (const int rank : ranks) {
    if (rank != group.rank()) group.Post(rank, note);
  }
}

}  // namespace

absl::Status Traffic::ClosedGroup() const {
  return absl::CancelledError(group_->Describe(group_->rank()) + " closed the group");
}

absl::Status Traffic::ClosedSubgroup(int rank) const {
  return {rank == group_->rank() ? absl::StatusCode::kCancelled : absl::StatusCode::kUnavailable,
          group_->Describe(rank) + " closed the subgroup"};
}

absl::Status Traffic::RefusalToSend(int peer, uint64_t scope) const {
  // Leave may be about to withdraw this key, so a Send must not put its copy there.
  if (leaving_) return group_->status().ok() ? ClosedGroup() : group_->status();
  for (const int rank : {group_->rank(), peer}) {
    if (closures_.HasClosed(scope, rank)) return ClosedSubgroup(rank);
  }
  return absl::OkStatus();
}

bool Traffic::MustWithdraw(int peer, const Loan& loan) const {
  return closures_.HasClosed(loan.scope, peer) ||
         (!loan.is_copy && closures_.HasClosed(loan.scope, group_->rank()));
}

void Traffic::PostAbort(std::span<const int> ranks, uint64_t step, const absl::Status& cause) {
  PostToOthers(*group_, ranks, MakeNote(kAbort, step, cause.raw_code(), cause.message()));
}

void Traffic::PostUnsent(const PeerKey& place) {
  const auto& [peer, key] = place;
  PostToOthers(*group_, {&peer, 1}, MakeNote(kUnsent, key.step, key.id, ""));
}

void Traffic::PostQuestion(int rank, uint64_t id) {
  PostToOthers(*group_, {&rank, 1}, MakeNote(kQuestion, id, 0, ""));
}

void Traffic::PostAnswer(int rank, uint64_t id, const Activity& own) {
  PostToOthers(*group_, {&rank, 1}, MakeNote(kAnswer, id, 0, own.Encode()));
}

void Traffic::AbortStep(std::span<const int> ranks, uint64_t step, const absl::Status& cause) {
  PostAbort(ranks, step, cause);
  group_->AbortStep(step, cause);
}

void Traffic::AbortWithout(int absent, std::span<const int> ranks, uint64_t step) {
  const absl::Status cause = ClosedSubgroup(absent);
  PostAbort(ranks, step, absl::UnavailableError(cause.message()));
  group_->AbortStep(step, cause);
}

void Traffic::OnMessage(int from, std::string_view message) {
  if (OnNote(from, message)) return;
  group_->Close(absl::InternalError(group_->Describe(from) + " sent a malformed message"));
}

bool Traffic::OnNote(int from, std::string_view message) {
  const Note note = DecodeNote(message, 4);
  uint64_t first = 0;
  uint64_t second = 0;
  if (note.empty() || !absl::SimpleAtoi(note[1], &first) || !absl::SimpleAtoi(note[2], &second)) {
    return false;
  }
  if (note[0] == kAbort) {
    const absl::Status cause(static_cast<absl::StatusCode>(second), note[3]);
    if (!cause.ok()) {
      std::lock_guard lock(mutex_);
      aborts_.try_emplace(first, cause);
    }
    group_->AbortStep(first, cause);
    return true;
  }
  if (note[0] == kQuestion) {
    OnQuestion(from, first);
    return true;
  }
  if (note[0] == kAnswer) {
    const std::optional<Activity> activity = Activity::Decode(note[3]);
    if (activity) roll_calls_->Answer(first, from, *activity);
    return activity.has_value();
  }
  if (note[0] == kUnsent) {
    std::lock_guard lock(mutex_);
    closures_.AddUnsent(from, {first, second});
  } else {
    std::optional<Closure> closure = Closure::Decode(note[3]);
    if (note[0] != kClosed || !closure) return false;
    std::lock_guard lock(mutex_);
    closures_.Add(first, from, *std::move(closure));
  }
  FailOrphans();
  return true;
}

void Traffic::CloseSubgroup(uint64_t scope, const std::vector<int>& ranks, const Closure& closure) {
  {
    // Unlike the others, this rank gives up even what it had started.
    std::lock_guard lock(mutex_);
    closures_.Add(scope, group_->rank(), {});
  }
  PostToOthers(*group_, ranks, MakeNote(kClosed, scope, 0, closure.Encode()));
  FailOrphans();
}

void Traffic::FailOrphans() {
  const std::shared_ptr<Traffic> self = shared_from_this();  // A callback may drop the caller's.
  std::vector<absl::AnyInvocable<void()>> tasks;
  std::unique_lock lock(mutex_);
  for (const auto& [place, loan] : loans_) {
    if (!MustWithdraw(place.first, loan)) continue;
    tasks.emplace_back([this, place] { group_->Withdraw(place.first, place.second); });
  }
  for (const auto& [place, receive] : receives_) {
    if (closures_.HasClosed(receive.scope, group_->rank())) {
      tasks.emplace_back([this, place] {
        const absl::Status cause = ClosedSubgroup(group_->rank());
        if (group_->CancelRecv(place.first, place.second, cause)) return;
        group_->AbortStep(place.second.step, cause);
      });
    } else if (closures_.WillNeverSend(receive.scope, place.first, place.second)) {
      tasks.emplace_back([this, place] {
        // An abort would lose the key's earlier tensors. Nothing can fill this one, so it may end
        // even if it cannot be cancelled.
        const absl::Status cause = ClosedSubgroup(place.first);
        if (!group_->CancelRecv(place.first, place.second, cause)) EndReceive(place, cause);
      });
    }
  }
  for (const auto& [call, collective] : collectives_) {
    if (const std::optional<int> absent = closures_.AbsentFrom(collective.scope, call.first)) {
      tasks.emplace_back([this, rank = *absent, ranks = collective.ranks, step = call.first] {
        AbortWithout(rank, ranks, step);
      });
    }
  }
  lock.unlock();
  for (auto& task : tasks) task();
}

void Traffic::Leave() {
  std::unique_lock lock(mutex_);
  leaving_ = true;
  const auto loans = loans_;
  const auto collectives = collectives_;
  lock.unlock();
  // Midway through one, a rank that needs nothing more from this one may wait for a rank that does.
  const absl::Status left =
      absl::UnavailableError(group_->Describe(group_->rank()) + " left the group");
  for (const auto& [call, collective] : collectives) PostAbort(collective.ranks, call.first, left);
  for (const auto& [place, loan] : loans) {
    if (!loan.is_copy) group_->Withdraw(place.first, place.second);
  }
  group_->Leave();
}

}  // namespace weft::internal
