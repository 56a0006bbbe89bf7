#include "plugins/nccl/collective_calls.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

Status Cancelled() { return {Code::kCancelled, "the collective was cancelled"}; }

}  // namespace

void CollectiveCalls::Run(const Collective& collective, StatusCallback done) {
  const uint64_t id = collective.id;
  if (calls_.contains(id)) {
    return done({Code::kInvalidArgument, absl::StrCat("collective ", id, " has begun already")});
  }
  calls_.emplace(id, Call{collective, std::move(done)});
  const Status valid = Validate(collective, team_.rank(), team_.ranks(), team_.device());
  if (!valid.ok()) return OnPrepared(id, valid);
  team_.devices().WhenReady(collective.output, team_.Resume([this, id](const Status& ready) {
    if (!ready.ok()) return OnPrepared(id, ready);
    PrepareInput(calls_.at(id),
                 team_.Resume([this, id](Status status) { OnPrepared(id, std::move(status)); }));
  }));
}

void CollectiveCalls::PrepareInput(Call& call, StatusCallback done) {
  const TensorView& input = call.collective.input;
  if (call.collective.kind != Collective::Kind::kAllToAll || input.size == 0 ||
      input.data != call.collective.output.data) {
    return team_.devices().WhenReady(input, std::move(done));
  }
  // In place, a share could be overwritten before it was sent. An allocation can wait for the
  // GPU's kernels, and so must not hold up the one thread that can abort ours.
  team_.Defer(
      [this, &call, done = std::move(done)]() mutable { CopyInput(call, std::move(done)); });
}

void CollectiveCalls::CopyInput(Call& call, StatusCallback done) {
  TensorView& input = call.collective.input;
  const TensorView copy = team_.devices().Allocate(team_.device(), MemoryKind::kGpu, input.size);
  if (copy.data == nullptr) {
    return done({Code::kResourceExhausted,
                 absl::StrCat("an all-to-all in place needs ", input.size,
                              " bytes of scratch memory, which GPU ", team_.device(), " lacks")});
  }
  call.scratch = copy.data;
  team_.devices().Copy(copy, std::exchange(input, copy), std::move(done));
}

void CollectiveCalls::OnPrepared(uint64_t id, Status status) {
  Call& call = calls_.at(id);
  if (status.ok() && call.cancelled) status = Cancelled();
  if (!status.ok()) {
    team_.Send(kSequencerRank, CollectiveDeclined{id, FromThisRank(status)});
    return Finish(id, status);
  }
  call.state = State::kCommitted;
  team_.Send(kSequencerRank, CollectiveReady{id, Describe(call.collective, team_.rank())});
}

void CollectiveCalls::Cancel(uint64_t id) {
  const auto found = calls_.find(id);
  if (found == calls_.end() || std::exchange(found->second.cancelled, true)) return;
  if (found->second.state == State::kCommitted) {
    team_.Send(kSequencerRank, CollectiveWithdrawn{id, FromThisRank(Cancelled())});
  }
}

Status CollectiveCalls::On(int from, const CollectiveOrder& order) {
  Call* call = FindCommitted(from, order.id);
  if (call == nullptr) return Violation("it numbered a collective that was not ready");
  call->state = State::kNumbered;
  return schedule_.Add(order.number, call->collective, [this, id = order.id] { Finish(id, {}); });
}

Status CollectiveCalls::On(int from, const CollectiveRefused& refusal) {
  if (FindCommitted(from, refusal.id) == nullptr) {
    return Violation("it refused a collective that was not waiting");
  }
  Finish(refusal.id, refusal.cause);
  return {};
}

void CollectiveCalls::Abandon(const Status& cause) {
  while (!calls_.empty()) Finish(calls_.begin()->first, cause);
}

void CollectiveCalls::Finish(uint64_t id, const Status& status) {
  Call call = std::move(calls_.extract(id).mapped());
  if (call.scratch != nullptr) team_.devices().Free(call.scratch);
  call.done(status);
}

CollectiveCalls::Call* CollectiveCalls::FindCommitted(int from, uint64_t id) {
  const auto found = calls_.find(id);
  const bool expected =
      from == kSequencerRank && found != calls_.end() && found->second.state == State::kCommitted;
  return expected ? &found->second : nullptr;
}

Status CollectiveCalls::FromThisRank(const Status& status) const {
  return {status.code(), absl::StrCat("on rank ", team_.rank(), ": ", status.message())};
}

}  // namespace weft::plugin::nccl
