#include "core/session/group/traffic.h"

#include <algorithm>
#include <functional>

#include "core/base/copy.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/base/wait_hook.h"

namespace weft::internal {
namespace {

// Copying this much costs less than hearing whether a receive has started.
constexpr size_t kCopyAtOnce = 64 * kKiB;
// How long Send lends a tensor before it asks for it back.
constexpr absl::Duration kPromptly = absl::Milliseconds(2);

thread_local int callback_depth = 0;

// `done` is destroyed here too, as it may hold a Group's last handle.
template <typename Done, typename Result>
void Complete(Done& done, Result result) {
  const GroupCallbackScope scope;
  std::exchange(done, {})(std::move(result));
}

Future<> ConnectToAll(comm::Group& group) {
  std::vector<Future<>> pairs;
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank()) continue;
    Promise<> promise;
    pairs.push_back(promise.future());
    group.Connect(peer, std::move(promise));
  }
  return AllOf(std::move(pairs));
}

void CopyElements(const Tensor& from, Tensor& to) {
  const BlockingScope scope;
  std::ranges::copy(from.bytes(), to.mutable_data());
}

}  // namespace

bool InGroupCallback() { return callback_depth > 0; }

GroupCallbackScope::GroupCallbackScope() { ++callback_depth; }

GroupCallbackScope::~GroupCallbackScope() { --callback_depth; }

Traffic::Traffic(std::shared_ptr<comm::Group> group, const GroupOptions& options)
    : group_(std::move(group)),
      timeout_(options.timeout),
      buffer_(std::make_shared<SendBuffer>(options.send_buffer_bytes)),
      connected_(ConnectToAll(*group_)),
      timer_(timeout_ == absl::InfiniteDuration() ? nullptr : std::make_unique<Timer>()) {}

void Traffic::Offer(const Transfer& transfer, Tensor tensor, bool is_copy,
                    comm::DoneCallback done) {
  const PeerKey place(transfer.peer, transfer.key);
  auto finish = [self = shared_from_this(), place, scope = transfer.scope,
                 done = std::move(done)](absl::Status status) mutable {
    std::unique_lock lock(self->mutex_);
    if (const auto entry = self->loans_.extract(place)) self->Clear(entry.mapped().deadline);
    const bool unsent = !status.ok() && self->closures_.HasClosed(scope, self->group_->rank());
    lock.unlock();
    if (unsent) self->PostUnsent(place);
    Complete(done, std::move(status));
  };
  std::unique_lock lock(mutex_);
  const absl::Status refusal = RefusalToSend(transfer.peer, transfer.scope);
  Loan loan{transfer.scope, is_copy};
  if (refusal.ok() && !is_copy) {
    loan.deadline =
        SetDeadline({Operation::Kind::kSend, transfer.peer, transfer.key}, transfer.name);
  }
  if (refusal.ok()) loans_[place] = loan;
  lock.unlock();
  if (!refusal.ok()) return finish(refusal);
  group_->Lend(transfer.peer, transfer.key, std::move(tensor), std::move(finish));

  // A subgroup that closed meanwhile found nothing to withdraw yet.
  lock.lock();
  const bool late = MustWithdraw(transfer.peer, loan);
  lock.unlock();
  if (late) group_->Withdraw(transfer.peer, transfer.key);
}

Future<> Traffic::Lend(const Transfer& transfer, Tensor tensor) {
  Promise<> promise(driver_);
  Future<> future = promise.future();
  Offer(transfer, std::move(tensor), /*is_copy=*/false, std::move(promise));
  return future;
}

absl::Status Traffic::SendCopy(const Transfer& transfer, Tensor copy, SendBuffer::Room room) {
  Promise<> promise;
  const Future<> sent = promise.future();
  Offer(transfer, std::move(copy), /*is_copy=*/true,
        [room = std::move(room), promise = std::move(promise)](absl::Status status) mutable {
          room.reset();
          promise.Set(std::move(status));
        });
  return sent.is_ready() ? Outcome(transfer, sent.Await()) : absl::OkStatus();
}

bool Traffic::TrySendInline(const Transfer& transfer, const Tensor& tensor) {
  std::unique_lock lock(mutex_);
  if (!RefusalToSend(transfer.peer, transfer.scope).ok()) return false;
  lock.unlock();
  return group_->TrySendInline(transfer.peer, transfer.key, tensor);
}

absl::Status Traffic::Send(const Transfer& transfer, const Tensor& tensor) {
  if (TrySendInline(transfer, tensor)) return absl::OkStatus();
  const size_t size = tensor.byte_size();
  const bool copies = size <= kCopyAtOnce && tensor.device() == nullptr;
  if (SendBuffer::Room room = copies ? buffer_->TryTake(size) : nullptr) {
    // From exportable memory, the receiver needs no help to fetch it.
    const std::shared_ptr<Allocator> exportable = group_->ExportAllocator(transfer.peer, pool_);
    absl::StatusOr<Tensor> copy =
        Tensor::Allocate(tensor.dtype(), tensor.shape(), exportable ? *exportable : *pool_);
    if (copy.ok()) {
      static HandoverCopier copier;
      copier.Copy(copy->mutable_data(), tensor.data(), size);
      return SendCopy(transfer, *std::move(copy), std::move(room));
    }
  }

  const Future<> loan = Lend(transfer, tensor);
  const auto outcome = [&] { return Outcome(transfer, loan.Await()); };
  if (loan.WaitFor(kPromptly)) return outcome();
  absl::StatusOr<SendBuffer::Room> room = buffer_->Take(size, loan);
  if (loan.is_ready()) return outcome();
  // Once the offer is withdrawn, there is no going back to lending.
  absl::StatusOr<Tensor> copy = Tensor::Allocate(tensor.dtype(), tensor.shape(), *pool_);
  if (!copy.ok()) return room.ok() ? outcome() : room.status();
  group_->Withdraw(transfer.peer, transfer.key);

  absl::Status status = room.ok() ? loan.Await() : room.status();
  if (loan.is_ready() && loan.Await() != comm::Withdrawn()) return outcome();
  CopyElements(tensor, *copy);
  if (status == comm::Withdrawn()) return SendCopy(transfer, *std::move(copy), *std::move(room));

  // Interrupted. The send goes on, since later ones are numbered after it.
  loan.OnReady([self = shared_from_this(), transfer, copy = *std::move(copy),
                room = room.value_or(nullptr)](const absl::Status& end) mutable {
    if (end == comm::Withdrawn()) self->SendCopy(transfer, copy, std::move(room)).IgnoreError();
  });
  return status;
}

Future<> Traffic::SendAsync(const Transfer& transfer, Tensor tensor) {
  Promise<> promise(driver_);
  Future<> future = promise.future();
  Lend(transfer, std::move(tensor))
      .OnReady([self = shared_from_this(), transfer,
                promise = std::move(promise)](const absl::Status& status) mutable {
        promise.Set(self->Outcome(transfer, status));
      });
  return future;
}

absl::Status Traffic::Outcome(const Transfer& transfer, const absl::Status& status) {
  if (status != comm::Withdrawn())
    return Interrupted(status, transfer.peer, /*sends=*/true, transfer.name);
  std::lock_guard lock(mutex_);
  const absl::Status refusal = RefusalToSend(transfer.peer, transfer.scope);
  return refusal.ok() ? ClosedGroup() : refusal;
}

absl::Status Traffic::Interrupted(const absl::Status& error, int peer, bool sends,
                                  std::string_view tensor) const {
  if (!absl::IsUnavailable(error) || error != group_->status()) return error;
  const std::string other =
      error.message().starts_with(group_->Describe(peer)) ? "it" : absl::StrCat("rank ", peer);
  return {error.code(),
          absl::StrCat(error.message(), "; rank ", group_->rank(), " was waiting for ",
                       sends ? absl::StrCat(other, " to receive ", tensor)
                             : absl::StrCat(tensor, " from ", other))};
}

Future<Tensor> Traffic::RecvAsync(Transfer transfer, Tensor out) {
  Promise<Tensor> promise(driver_);
  Future<Tensor> future = promise.future();
  const PeerKey place(transfer.peer, transfer.key);
  std::unique_lock lock(mutex_);
  const Deadline deadline = SetDeadline({Operation::Kind::kRecv, transfer.peer, transfer.key});
  receives_[place] = {transfer.scope, deadline, std::move(promise), transfer.name};
  const bool closed = closures_.HasClosed(transfer.scope, group_->rank());
  const bool hopeless = closures_.WillNeverSend(transfer.scope, transfer.peer, transfer.key);
  lock.unlock();
  if (closed || hopeless) {
    EndReceive(place, ClosedSubgroup(closed ? group_->rank() : transfer.peer));
  } else {
    group_->Recv(
        transfer.peer, transfer.key,
        {.allocator = pool_, .destination = std::move(out), .name = std::move(transfer.name)},
        std::bind_front(&Traffic::EndReceive, shared_from_this(), place));
  }
  return future;
}

void Traffic::EndReceive(const PeerKey& place, absl::StatusOr<Tensor> result) {
  std::unique_lock lock(mutex_);
  auto receive = receives_.extract(place);
  if (!receive) return;
  Clear(receive.mapped().deadline);
  lock.unlock();
  if (!result.ok()) {
    result = Interrupted(result.status(), place.first, /*sends=*/false, receive.mapped().name);
  }
  Complete(receive.mapped().done, std::move(result));
}

void Traffic::StartCollective(uint64_t scope, comm::CollectiveCall call, comm::RecvCallback done) {
  if (call.allocator == nullptr) call.allocator = pool_;
  std::optional<int> absent;
  {
    std::lock_guard lock(mutex_);
    const Deadline deadline =
        SetDeadline({.kind = Operation::Kind::kCollective, .key = {call.step, call.index}});
    collectives_[{call.step, call.index}] = {
        scope, {call.ranks.begin(), call.ranks.end()}, call.kind, call.label, deadline};
    absent = closures_.AbsentFrom(scope, call.step);
  }
  if (absent) AbortWithout(*absent, call.ranks, call.step);
  auto finish = [self = shared_from_this(), step = call.step, index = call.index,
                 done = std::move(done)](absl::StatusOr<Tensor> result) mutable {
    std::unique_lock lock(self->mutex_);
    const auto entry = self->collectives_.extract({step, index});
    if (entry) self->Clear(entry.mapped().deadline);
    lock.unlock();
    if (!result.ok() && entry) {
      result = self->RootCause(step, result.status());
      self->AbortStep(entry.mapped().ranks, step, result.status());
    }
    Complete(done, std::move(result));
  };
  comm::RunCollective(group_, std::move(call), std::move(finish));
}

absl::Status Traffic::RootCause(uint64_t step, const absl::Status& error) {
  std::lock_guard lock(mutex_);
  const auto posted = aborts_.find(step);
  return absl::IsUnavailable(error) && posted != aborts_.end() ? posted->second : error;
}

void Traffic::OnEnd(const absl::Status& cause) {
  roll_calls_->CloseAll();
  end_.Set(cause);
}

void Traffic::Dispose() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Timer> timer = std::move(timer_);
  lock.unlock();
  roll_calls_->CloseAll();
  pool_->Trim();
}

}  // namespace weft::internal
