#include "core/session/client/epoch.h"

#include <chrono>
#include <deque>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/wait_hook.h"

namespace weft::internal {
namespace {

thread_local int callback_depth = 0;

// A user's callbacks run inside Set, and may drop the last handle to the cluster.
template <typename T>
void Deliver(Promise<T> promise, typename Promise<T>::Result result) {
  ++callback_depth;
  promise.Set(std::move(result));
  --callback_depth;
}

// Runs `task` here, or after the one that this thread is running. The end of one step may end a
// chain of any length, which must not take a stack as deep.
void RunWithoutNesting(absl::AnyInvocable<void()> task) {
  thread_local std::deque<absl::AnyInvocable<void()>>* waiting = nullptr;
  if (waiting != nullptr) return waiting->push_back(std::move(task));
  std::deque<absl::AnyInvocable<void()>> tasks;
  tasks.push_back(std::move(task));
  for (waiting = &tasks; !tasks.empty(); tasks.pop_front()) tasks.front()();
  waiting = nullptr;
}

// The error of a step whose input `name` failed with `cause`. It does not grow along a chain of
// steps that each feed on the one before.
absl::Status InputError(std::string_view name, const absl::Status& cause) {
  constexpr std::string_view kBefore = "input \"";
  constexpr std::string_view kAfter = "\": ";
  std::string_view message = cause.message();
  const size_t end = message.find(kAfter);
  if (message.starts_with(kBefore) && end != std::string_view::npos) {
    message.remove_prefix(end + kAfter.size());
  }
  return {cause.code(), absl::StrCat(kBefore, name, kAfter, message)};
}

absl::Status TimedOut(const Epoch::Options& options, std::string_view detail) {
  return absl::DeadlineExceededError(absl::StrCat(options.description, " did not end within ",
                                                  absl::FormatDuration(options.timeout), detail));
}

}  // namespace

bool InEpochCallback() { return callback_depth > 0; }

absl::StatusOr<Epoch::Operation> Epoch::Begin(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  Lock lock(mutex_);
  if (options.is_step) WEFT_RETURN_IF_ERROR(AwaitAdmission(options, lock));
  WEFT_RETURN_IF_ERROR(end_cause_);
  const uint64_t id = ++last_id_;
  Pending& pending = pending_.try_emplace(id, options, Promise<Replies>(driver_)).first->second;
  steps_in_flight_ += options.is_step ? 1 : 0;
  Operation operation(shared_from_this(), id, pending.promise.future());
  lock.unlock();
  Watch(id, options, options.timeout - absl::FromChrono(std::chrono::steady_clock::now() - start));
  return operation;
}

absl::Status Epoch::AwaitAdmission(const Options& options, Lock& lock) {
  const auto admitted = [&] { return steps_in_flight_ < max_steps_ || !end_cause_.ok(); };
  if (admitted()) return absl::OkStatus();

  const Cancellation cancellation = options.cancellation.value_or(Cancellation());
  lock.unlock();
  const auto callback = cancellation.OnCancel([self = shared_from_this()](const absl::Status&) {
    std::lock_guard lock(self->mutex_);
    self->admission_changed_.notify_all();
  });
  const auto may_go_on = [&] { return admitted() || cancellation.is_cancelled(); };
  const auto start = std::chrono::steady_clock::now();
  absl::StatusOr<bool> woken = true;
  // The wait hook runs without the lock, so another step may take the place meanwhile.
  for (lock.lock(); woken.value_or(false) && !may_go_on(); lock.lock()) {
    lock.unlock();
    const absl::Duration waited = absl::FromChrono(std::chrono::steady_clock::now() - start);
    woken = WaitInterruptibly(options.timeout - waited, [&](absl::Duration slice) {
      Lock held(mutex_);
      return admission_changed_.wait_for(held, absl::ToChronoNanoseconds(slice), may_go_on);
    });
  }
  cancellation.Forget(callback);
  WEFT_RETURN_IF_ERROR(woken.status());
  if (admitted()) return absl::OkStatus();
  if (cancellation.is_cancelled()) return Annotate(cancellation.reason(), options.description);
  return TimedOut(options, absl::StrCat(": it never started, as ", max_steps_,
                                        " earlier steps are still in flight"));
}

void Epoch::Watch(uint64_t id, const Options& options, absl::Duration time_left) {
  Pending watch{.options = {.cancellation = options.cancellation}};
  if (time_left != absl::InfiniteDuration()) {
    watch.deadline = timer_.After(time_left, [weak = weak_from_this(), id] {
      if (const auto self = weak.lock()) self->Expire(id);
    });
  }
  if (options.cancellation) {
    watch.cancel_callback = options.cancellation->OnCancel(
        [weak = weak_from_this(), id, what = options.description](const absl::Status& reason) {
          if (const auto self = weak.lock()) self->Fail(id, Annotate(reason, what));
        });
  }
  Lock lock(mutex_);
  if (Pending* pending = Find(id)) {
    pending->deadline = watch.deadline;
    pending->cancel_callback = watch.cancel_callback;
    return;
  }
  lock.unlock();
  StopWatching(watch);
}

void Epoch::StopWatching(const Pending& pending) {
  if (pending.deadline) timer_.Cancel(*pending.deadline);
  if (pending.options.cancellation) pending.options.cancellation->Forget(pending.cancel_callback);
}

void Epoch::Expire(uint64_t id) {
  Lock lock(mutex_);
  const Pending* pending = Find(id);
  if (pending == nullptr) return;
  const Options options = pending->options;
  const std::map<int, int> unanswered = pending->unanswered;
  lock.unlock();
  std::vector<std::string> busy;
  for (const auto& [worker, requests] : unanswered) {
    if (requests > 0) busy.push_back(group_->Describe(worker));
  }
  Fail(id, TimedOut(options, busy.empty() ? "" : "; still busy: " + absl::StrJoin(busy, ", ")));
}

Epoch::Pending* Epoch::Find(uint64_t id) {
  const auto entry = pending_.find(id);
  return entry == pending_.end() ? nullptr : &entry->second;
}

void Epoch::AddPart(uint64_t id) {
  std::lock_guard lock(mutex_);
  if (Pending* pending = Find(id)) ++pending->parts;
}

void Epoch::EndPart(uint64_t id, const absl::Status& status) {
  // When the Group has ended, OnEnd follows with the same cause and says more.
  if (!status.ok() && !group_->status().ok()) return;
  if (!status.ok()) Fail(id, status);
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr) return;
  --pending->parts;
  Settle(id, std::move(lock));
}

void Epoch::EndDependency(uint64_t id, const absl::Status& status) {
  if (!status.ok()) return Fail(id, status);
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr) return;
  --pending->dependencies;
  Settle(id, std::move(lock));
}

void Epoch::Fail(uint64_t id, absl::Status error) {
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr || !pending->promise.is_pending()) return;
  Promise<Replies> promise = std::move(pending->promise);
  pending->error = error;
  Settle(id, std::move(lock));
  Deliver(std::move(promise), error);
  group_->AbortStep(id, std::move(error));
}

void Epoch::Settle(uint64_t id, Lock lock) {
  Pending& pending = *Find(id);
  // An abort must follow the requests that it aborts. A worker that has answered gets one too, as
  // offers may be on their way to it.
  std::map<int, int> to_abort;
  const absl::Status error = pending.error;
  if (pending.sealed && !error.ok() && !std::exchange(pending.aborts_sent, true)) {
    to_abort = pending.unanswered;
  }
  decltype(pending_)::node_type ended;
  if (pending.parts == 0 && (pending.dependencies == 0 || !error.ok())) {
    StopWatching(pending);  // Under the lock, which keeps OnEnd, and so the timer's end, waiting.
    ended = pending_.extract(id);
    steps_in_flight_ -= pending.options.is_step ? 1 : 0;
    admission_changed_.notify_all();
  }
  lock.unlock();

  for (const auto& [worker, requests] : to_abort) {
    protocol::Request request;
    request.mutable_abort()->set_operation(id);
    request.mutable_abort()->set_code(static_cast<int>(error.code()));
    request.mutable_abort()->set_message(error.message());
    Notify(worker, request);
  }
  if (!ended.empty() && error.ok()) {
    Deliver(std::move(pending.promise),
            std::make_shared<const Replies::element_type>(std::move(pending.replies)));
  }
}

void Epoch::Notify(int worker, const protocol::Request& request) {
  group_->Post(worker, request.SerializeAsString());
}

void Epoch::OnMessage(int from, std::string_view message) {
  protocol::Reply reply;
  if (!reply.ParseFromString(message)) {
    return group_->Close(absl::InternalError(group_->Describe(from) + " sent a malformed reply"));
  }
  const uint64_t id = reply.operation();
  // An inherited error comes here first-hand too, through the operation's dependencies.
  if (reply.code() != 0 && !reply.inherited()) {
    Fail(id, Annotate({static_cast<absl::StatusCode>(reply.code()), reply.message()},
                      group_->Describe(from)));
  }
  if (reply.provisional()) return;
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr) return;
  const auto asked = pending->unanswered.find(from);
  if (asked == pending->unanswered.end() || asked->second == 0) return;
  --asked->second;
  --pending->parts;
  pending->replies.emplace(from, std::move(reply));
  Settle(id, std::move(lock));
}

void Epoch::OnEnd(const absl::Status& cause) {
  Lock lock(mutex_);
  end_cause_ = cause;
  std::map<uint64_t, Pending> abandoned = std::exchange(pending_, {});
  admission_changed_.notify_all();
  lock.unlock();
  for (auto& [id, pending] : abandoned) {
    StopWatching(pending);
    if (!pending.promise.is_pending()) continue;
    Deliver(
        std::move(pending.promise),
        absl::Status(cause.code(), absl::StrCat(cause.message(), "; ", pending.options.description,
                                                " was under way")));
  }
}

Future<Replies> Epoch::Operation::Seal() {
  if (const std::shared_ptr<Epoch> epoch = std::move(epoch_)) {
    Lock lock(epoch->mutex_);
    if (Pending* pending = epoch->Find(id_)) {
      pending->sealed = true;
      --pending->parts;
      epoch->Settle(id_, std::move(lock));
    }
  }
  return result_;
}

void Epoch::Operation::Request(int worker, protocol::Request request) {
  Lock lock(epoch_->mutex_);
  Pending* pending = epoch_->Find(id_);
  if (pending == nullptr) return;
  ++pending->parts;
  ++pending->unanswered[worker];
  const uint64_t oldest = epoch_->pending_.begin()->first;
  lock.unlock();
  epoch_->group_->RetireStepsBelow(oldest);
  request.set_operation(id_);
  request.set_retired_below(oldest);
  epoch_->Notify(worker, request);
}

Future<> Epoch::Operation::Send(int worker, uint64_t key, Tensor tensor) {
  Promise<> promise(epoch_->driver_);
  Future<> sent = promise.future();
  epoch_->AddPart(id_);
  epoch_->group_->Send(
      worker, {id_, key}, std::move(tensor),
      [epoch = epoch_, id = id_, promise = std::move(promise)](const absl::Status& status) mutable {
        epoch->EndPart(id, status);
        promise.Set(status);
      });
  return sent;
}

Future<Tensor> Epoch::Operation::Recv(int worker, uint64_t key,
                                      std::shared_ptr<Allocator> allocator) {
  Promise<Tensor> promise(epoch_->driver_);
  Future<Tensor> received = promise.future();
  epoch_->AddPart(id_);
  epoch_->group_->Recv(worker, {id_, key}, {.allocator = std::move(allocator)},
                       [epoch = epoch_, id = id_,
                        promise = std::move(promise)](absl::StatusOr<Tensor> value) mutable {
                         const absl::Status status = value.status();
                         Deliver(std::move(promise), std::move(value));
                         epoch->EndPart(id, status);
                       });
  return received;
}

void Epoch::Operation::DependOn(const Future<>& other, std::string input) {
  if (other.is_ready() && other.Await().ok()) return;
  {
    std::lock_guard lock(epoch_->mutex_);
    if (Pending* pending = epoch_->Find(id_)) ++pending->dependencies;
  }
  other.OnReady([weak = std::weak_ptr(epoch_), id = id_,
                 input = std::move(input)](const absl::Status& status) {
    RunWithoutNesting(
        [weak, id, result = status.ok() || input.empty() ? status : InputError(input, status)] {
          if (const auto epoch = weak.lock()) epoch->EndDependency(id, result);
        });
  });
}

void Epoch::Operation::Fail(absl::Status error) { epoch_->Fail(id_, std::move(error)); }

}  // namespace weft::internal
