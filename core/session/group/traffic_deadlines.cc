// How a rank finds out why an operation is late, and answers others that want to know.

#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "core/session/diagnosis/explain.h"
#include "core/session/diagnosis/group_waits.h"
#include "core/session/group/traffic.h"

namespace weft::internal {
namespace {

// As programs spell it.
std::string NameOfCall(comm::CollectiveKind kind, std::string_view label) {
  std::string name = absl::StrReplaceAll(comm::NameOf(kind), {{"-", "_"}});
  if (!label.empty()) absl::StrAppend(&name, " (", Printable(label), ")");
  return name;
}

// Calls `done` with the first thing that one of `witnesses` is doing, or with nothing.
void Hear(std::vector<std::weak_ptr<Traffic::Witness>> witnesses,
          absl::AnyInvocable<void(std::string)> done) {
  if (witnesses.empty()) return done("");
  const std::shared_ptr<Traffic::Witness> witness = witnesses.back().lock();
  witnesses.pop_back();
  if (witness == nullptr) return Hear(std::move(witnesses), std::move(done));
  (*witness)().OnReady([rest = std::move(witnesses),
                        done = std::move(done)](const absl::StatusOr<Activities>& workers) mutable {
    for (const auto& [worker, activity] : workers.value_or(Activities())) {
      if (!activity.doing.empty()) return done(activity.doing);
    }
    Hear(std::move(rest), std::move(done));
  });
}

}  // namespace

Traffic::Deadline Traffic::SetDeadline(const Operation& operation, std::string_view tensor) {
  if (timeout_ == absl::InfiniteDuration() || timer_ == nullptr) return std::nullopt;
  return timer_->After(timeout_, [weak = weak_from_this(), operation, name = std::string(tensor)] {
    if (const auto self = weak.lock()) self->Expire(operation, name);
  });
}

void Traffic::Clear(const Deadline& deadline) {
  if (deadline && timer_ != nullptr) timer_->Cancel(*deadline);
}

void Traffic::Expire(const Operation& operation, const std::string& tensor) {
  AskOthers().OnReady(
      [self = shared_from_this(), operation, tensor](const absl::StatusOr<Activities>& others) {
        const std::string what = self->DescribeIfPending(operation, tensor);
        if (what.empty()) return;
        const auto is_its = [&](const comm::Wait& wait) {
          if (operation.kind != Operation::Kind::kCollective) {
            return wait.rank == operation.peer && wait.key == operation.key;
          }
          return wait.key.step == operation.key.step;
        };
        self->group_->Close(absl::DeadlineExceededError(
            absl::StrCat(what, " did not end within ", absl::FormatDuration(self->timeout_), ": ",
                         self->Explain(self->OwnActivity(is_its), *others))));
      });
}

std::string Traffic::DescribeIfPending(const Operation& operation, const std::string& tensor) {
  const std::lock_guard lock(mutex_);
  const PeerKey place(operation.peer, operation.key);
  if (operation.kind == Operation::Kind::kCollective) {
    const auto call =
        collectives_.find({operation.key.step, static_cast<uint32_t>(operation.key.id)});
    return call == collectives_.end() ? "" : NameOfCall(call->second.kind, call->second.label);
  }
  const std::string peer = group_->Describe(operation.peer);
  if (operation.kind == Operation::Kind::kSend) {
    const auto loan = loans_.find(place);
    const bool is_lent = loan != loans_.end() && !loan->second.is_copy;
    return is_lent ? absl::StrCat("sending ", tensor, " to ", peer) : "";
  }
  const auto receive = receives_.find(place);
  if (receive == receives_.end()) return "";
  return absl::StrCat("receiving ", receive->second.name, " from ", peer);
}

Future<std::string> Traffic::ExplainStep(uint64_t step) {
  const auto is_its = [step](const comm::Wait& wait) { return wait.key.step == step; };
  Activity own = OwnActivity(is_its);
  if (own.waits.empty()) return Future<std::string>(std::string());
  Promise<std::string> promise;
  Future<std::string> text = promise.future();
  AskOthers().OnReady(
      [self = shared_from_this(), own = std::move(own),
       promise = std::move(promise)](const absl::StatusOr<Activities>& others) mutable {
        const GroupCallbackScope scope;
        promise.Set(self->Explain(own, *others));
      });
  return text;
}

std::string Traffic::Explain(Activity own, Activities others) const {
  const int rank = group_->rank();
  if (own.waits.empty()) own.doing = "moving or combining tensors";
  others[rank] = std::move(own);
  const auto describe = [&](int other) { return group_->Describe(other); };
  return ExplainDelay(others, {&rank, 1}, {"rank", describe});
}

Future<Activities> Traffic::AskOthers() {
  std::vector<int> others;
  for (int rank = 0; rank < group_->size(); ++rank) {
    if (rank != group_->rank()) others.push_back(rank);
  }
  std::unique_lock lock(mutex_);
  // Operations that are late together share one question.
  if (answers_ && !answers_->is_ready()) return *answers_;
  // Dispose follows the Group's end, so no timer is made after it.
  if (!group_->status().ok()) return Future<Activities>(Activities());
  if (timer_ == nullptr) timer_ = std::make_unique<Timer>();
  const RollCalls::Call call = roll_calls_->Open(others, *timer_);
  answers_ = call.answers;
  lock.unlock();
  for (const int rank : others) {
    // Every pair is connected, so this only tells whether the rank has left.
    group_->Connect(rank,
                    [self = shared_from_this(), rank, id = call.id](const absl::Status& gone) {
                      if (gone.ok()) return self->PostQuestion(rank, id);
                      self->roll_calls_->Answer(id, rank, {.state = Activity::State::kFinished});
                    });
  }
  return call.answers;
}

void Traffic::AddWitness(std::weak_ptr<Witness> witness) {
  const std::lock_guard lock(mutex_);
  std::erase_if(witnesses_, [](const std::weak_ptr<Witness>& old) { return old.expired(); });
  witnesses_.push_back(std::move(witness));
}

void Traffic::OnQuestion(int from, uint64_t id) {
  std::unique_lock lock(mutex_);
  std::vector<std::weak_ptr<Witness>> witnesses = witnesses_;
  lock.unlock();
  Hear(std::move(witnesses), [self = shared_from_this(), from, id](std::string doing) {
    Activity own = self->OwnActivity([](const comm::Wait&) { return true; });
    own.doing = std::move(doing);
    if (own.doing.empty() && own.waits.empty()) own.doing = self->UnwaitingWork();
    self->PostAnswer(from, id, own);
  });
}

Activity Traffic::OwnActivity(absl::FunctionRef<bool(const comm::Wait&)> is_wanted) {
  const auto name = [&](const comm::Wait& wait, std::optional<uint32_t> index) -> std::string {
    if (!is_wanted(wait)) return "";
    if (!index && wait.kind == comm::Wait::Kind::kOffer) return Printable(wait.name);
    const std::lock_guard lock(mutex_);
    if (index) {
      const auto call = collectives_.find({wait.key.step, *index});
      return call == collectives_.end() ? "" : NameOfCall(call->second.kind, call->second.label);
    }
    // Nobody waits for a Send that has returned.
    const auto loan = loans_.find(PeerKey(wait.rank, wait.key));
    return loan == loans_.end() || loan->second.is_copy ? "" : "a tensor";
  };
  return {.waits = WaitsOf(*group_, name)};
}

std::string Traffic::UnwaitingWork() {
  const std::lock_guard lock(mutex_);
  if (!collectives_.empty()) {
    const Collective& call = collectives_.begin()->second;
    return "in the middle of " + NameOfCall(call.kind, call.label);
  }
  if (receives_.empty()) return "";
  return "in the middle of receiving " + receives_.begin()->second.name;
}

}  // namespace weft::internal
