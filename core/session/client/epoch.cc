#include "core/session/client/epoch.h"

#include <chrono>
#include <deque>
#include <vector>

#include "core/base/fork.h"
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

}  // namespace

bool InEpochCallback() { return callback_depth > 0; }

absl::StatusOr<Epoch::Operation> Epoch::Begin(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  Lock lock(mutex_);
  if (options.is_step) WEFT_RETURN_IF_ERROR(AwaitAdmission(options, lock));
  if (!end_cause_.ok() || Refuses(options)) {
    const absl::Status& cause = refusal_.ok() ? end_cause_ : refusal_;
    return absl::Status(
        cause.code(), absl::StrCat(cause.message(), "; ", options.description, " could not start"));
  }
  const uint64_t id = ++last_id_;
  Pending& pending = pending_.try_emplace(id, options, Promise<Replies>(driver_)).first->second;
  steps_in_flight_ += options.is_step ? 1 : 0;
  Operation operation(shared_from_this(), id, pending.promise.future());
  lock.unlock();
  if (recorder_->is_on() && options.is_traced) {
    recorder_->BeginOperation(id, options.description);
    operation.result().OnReady(
        [recorder = recorder_, id](const auto&) { recorder->EndOperation(id); });
  }
  Watch(id, options, options.timeout - absl::FromChrono(std::chrono::steady_clock::now() - start));
  return operation;
}

absl::Status Epoch::AwaitAdmission(const Options& options, Lock& lock) {
  const auto admitted = [&] {
    return steps_in_flight_ < max_steps_ || !end_cause_.ok() || Refuses(options);
  };
  if (admitted()) return absl::OkStatus();

  const Cancellation cancellation = options.cancellation.value_or(Cancellation());
  lock.unlock();
  const auto callback =
      cancellation.OnCancel([self = shared_from_this(), origin = Origin()](const absl::Status&) {
        if (origin.is_inherited()) return;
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
  lock.unlock();
  return NeverAdmitted(options);
}

void Epoch::Watch(uint64_t id, const Options& options, absl::Duration time_left) {
  Pending watch{.options = {.cancellation = options.cancellation}};
  if (time_left != absl::InfiniteDuration()) {
    watch.deadline = timer_.After(time_left, [weak = weak_from_this(), id] {
      if (const auto self = weak.lock()) self->Expire(id);
    });
  }
  if (options.cancellation) {
    watch.cancel_callback =
        options.cancellation->OnCancel([weak = weak_from_this(), id, what = options.description,
                                        origin = Origin()](const absl::Status& reason) {
          if (origin.is_inherited()) return;  // A forked child must not abort its parent's step.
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

Epoch::Pending* Epoch::Find(uint64_t id) {
  const auto entry = pending_.find(id);
  return entry == pending_.end() ? nullptr : &entry->second;
}

size_t Epoch::AddTransfer(uint64_t id, int worker, Part::Kind kind) {
  std::lock_guard lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr) return 0;
  ++pending->unfinished;
  pending->parts.push_back({.worker = worker, .kind = kind});
  return pending->parts.size() - 1;
}

void Epoch::EndTransfer(uint64_t id, size_t part, const absl::Status& status) {
  // When the Group has ended, OnEnd follows with the same cause and says more.
  if (!status.ok() && !group_->status().ok()) return;
  if (!status.ok()) Fail(id, status);
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr) return;
  pending->parts[part].is_open = false;
  --pending->unfinished;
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
  // A caller that has heard of the Group's end from one transfer may be ahead of OnEnd.
  if (const absl::Status end = group_->status();
      !end.ok() && error.message().ends_with(end.message())) {
    error = Interrupted(end, pending->options.description, pending->parts, *group_);
  }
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
  std::vector<int> to_abort;
  const absl::Status error = pending.error;
  if (pending.sealed && !error.ok() && !std::exchange(pending.aborts_sent, true)) {
    to_abort = WorkersOf(pending.parts);
  }
  decltype(pending_)::node_type ended;
  if (pending.unfinished == 0 && (pending.dependencies == 0 || !error.ok())) {
    StopWatching(pending);  // Under the lock, which keeps OnEnd, and so the timer's end, waiting.
    ended = pending_.extract(id);
    steps_in_flight_ -= pending.options.is_step ? 1 : 0;
    admission_changed_.notify_all();
  }
  lock.unlock();

  for (const int worker : to_abort) {
    protocol::Request request;
    request.mutable_abort()->set_operation(id);
    request.mutable_abort()->set_code(static_cast<int>(error.code()));
    request.mutable_abort()->set_message(error.message());
    Notify(worker, request);
  }
  if (!ended.empty()) LetWorkerGoIfIdle();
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
  const auto refuse = [&] {
    group_->Close(absl::InternalError(group_->Describe(from) + " sent a malformed reply"));
  };
  if (!reply.ParseFromString(message)) return refuse();
  if (reply.has_answer()) {
    std::optional<Activity> activity = Activity::Decode(reply.answer().activity());
    if (!activity) return refuse();
    return roll_calls_->Answer(reply.answer().inquiry(), from, *std::move(activity));
  }
  const auto error = [&] {
    return Annotate({static_cast<absl::StatusCode>(reply.code()), reply.message()},
                    group_->Describe(from));
  };
  if (reply.draining()) return reply.code() != 0 ? OnDraining(from, error()) : refuse();
  const uint64_t id = reply.operation();
  // An inherited error comes here first-hand too, through the operation's dependencies.
  if (reply.code() != 0 && !reply.inherited()) Fail(id, error());
  if (reply.provisional()) return;
  Lock lock(mutex_);
  Pending* pending = Find(id);
  if (pending == nullptr) return;
  if (reply.part() >= pending->parts.size()) return;
  Part& part = pending->parts[reply.part()];
  if (part.worker != from || part.kind != Part::Kind::kRequest || !part.is_open) return;
  part.is_open = false;
  --pending->unfinished;
  pending->replies.emplace(from, std::move(reply));
  Settle(id, std::move(lock));
}

void Epoch::OnEnd(const absl::Status& cause) {
  Lock lock(mutex_);
  end_cause_ = cause;
  lock.unlock();
  roll_calls_->CloseAll();  // What was late already fails as that.
  lock.lock();
  std::map<uint64_t, Pending> abandoned = std::exchange(pending_, {});
  admission_changed_.notify_all();
  lock.unlock();
  for (auto& [id, pending] : abandoned) {
    StopWatching(pending);
    if (!pending.promise.is_pending()) continue;
    Deliver(std::move(pending.promise),
            Interrupted(cause, pending.options.description, pending.parts, *group_));
  }
}

Future<Replies> Epoch::Operation::Seal() {
  if (const std::shared_ptr<Epoch> epoch = std::move(epoch_)) {
    Lock lock(epoch->mutex_);
    if (Pending* pending = epoch->Find(id_)) {
      pending->sealed = true;
      --pending->unfinished;
      epoch->Settle(id_, std::move(lock));
    }
  }
  return result_;
}

void Epoch::Operation::Request(int worker, protocol::Request request, Products products) {
  Lock lock(epoch_->mutex_);
  Pending* pending = epoch_->Find(id_);
  if (pending == nullptr) return;
  ++pending->unfinished;
  request.set_part(pending->parts.size());
  pending->parts.push_back(
      {.worker = worker, .request = request.kind_case(), .products = std::move(products)});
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
  const size_t part = epoch_->AddTransfer(id_, worker, Part::Kind::kSend);
  epoch_->group_->Send(worker, {id_, key}, std::move(tensor),
                       [epoch = epoch_, id = id_, part,
                        promise = std::move(promise)](const absl::Status& status) mutable {
                         epoch->EndTransfer(id, part, status);
                         promise.Set(status);
                       });
  return sent;
}

Future<Tensor> Epoch::Operation::Recv(int worker, uint64_t key,
                                      std::shared_ptr<Allocator> allocator) {
  Promise<Tensor> promise(epoch_->driver_);
  Future<Tensor> received = promise.future();
  const size_t part = epoch_->AddTransfer(id_, worker, Part::Kind::kRecv);
  epoch_->group_->Recv(worker, {id_, key}, {.allocator = std::move(allocator)},
                       [epoch = epoch_, id = id_, part,
                        promise = std::move(promise)](absl::StatusOr<Tensor> value) mutable {
                         const absl::Status status = value.status();
                         Deliver(std::move(promise), std::move(value));
                         epoch->EndTransfer(id, part, status);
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
