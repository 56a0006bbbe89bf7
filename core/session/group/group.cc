#include "core/session/group.h"

#include "core/session/group/formation.h"
#include "core/session/group/group_state.h"
#include "core/session/group/join.h"

namespace weft {
namespace {

using comm::CollectiveCall;
using enum comm::CollectiveKind;

// Arguments are checked inside the collective, so that one rank's mistake fails every rank.
void Start(internal::GroupState& state, CollectiveCall call, comm::RecvCallback done) {
  if (!call.input && call.kind != kBarrier) {
    call.refusal = absl::InvalidArgumentError("its tensor is null");
  }
  call.step = state.ReserveStep();
  state.StartCollective(std::move(call), std::move(done));
}

Future<Tensor> Run(internal::GroupState& state, CollectiveCall call) {
  Promise<Tensor> promise(state.driver());
  Future<Tensor> future = promise.future();
  Start(state, std::move(call), std::move(promise));
  return future;
}

Future<> RunInPlace(internal::GroupState& state, CollectiveCall call) {
  Promise<> promise(state.driver());
  Future<> future = promise.future();
  call.output = call.input;
  Start(state, std::move(call),
        [promise = std::move(promise)](absl::StatusOr<Tensor> output) mutable {
          if (output.ok()) *output = {};
          promise.Set(output.status());
        });
  return future;
}

}  // namespace

absl::StatusOr<Group> Group::FromEnv(GroupOptions options) {
  return internal::JoinGroupFromEnv(options);
}

absl::StatusOr<Group> Group::Join(int rank, int size, const std::string& master,
                                  GroupOptions options) {
  return internal::JoinGroup(rank, size, master, options);
}

absl::StatusOr<std::vector<Group>> Group::Local(int size, GroupOptions options) {
  return internal::FormLocalGroup(size, options);
}

int Group::rank() const { return state_->rank(); }
int Group::size() const { return state_->size(); }

absl::Status Group::Send(const Tensor& tensor, int to, std::string_view key) const {
  return state_->Send(tensor, to, key);
}

Future<> Group::SendAsync(Tensor tensor, int to, std::string_view key) const {
  return state_->SendAsync(std::move(tensor), to, key);
}

absl::StatusOr<Tensor> Group::Recv(int from, std::string_view key, Tensor out) const {
  return state_->Recv(from, key, std::move(out));
}

Future<Tensor> Group::RecvAsync(int from, std::string_view key, Tensor out) const {
  return state_->RecvAsync(from, key, std::move(out));
}

Future<> Group::Broadcast(Tensor tensor, int root) const {
  return RunInPlace(*state_, {.kind = kBroadcast, .root = root, .input = std::move(tensor)});
}

Future<> Group::AllReduce(Tensor tensor, Reduction reduction) const {
  return RunInPlace(*state_,
                    {.kind = kAllReduce, .reduction = reduction, .input = std::move(tensor)});
}

Future<> Group::Reduce(Tensor tensor, int root, Reduction reduction) const {
  return RunInPlace(
      *state_, {.kind = kReduce, .reduction = reduction, .root = root, .input = std::move(tensor)});
}

Future<Tensor> Group::AllGather(Tensor tensor, Tensor out) const {
  return Run(*state_, {.kind = kAllGather, .input = std::move(tensor), .output = std::move(out)});
}

Future<Tensor> Group::ReduceScatter(Tensor tensor, Reduction reduction, Tensor out) const {
  return Run(*state_, {.kind = kReduceScatter,
                       .reduction = reduction,
                       .input = std::move(tensor),
                       .output = std::move(out)});
}

Future<Tensor> Group::AllToAll(Tensor tensor, Tensor out) const {
  return Run(*state_, {.kind = kAllToAll, .input = std::move(tensor), .output = std::move(out)});
}

Future<> Group::Barrier() const { return RunInPlace(*state_, {.kind = kBarrier}); }

absl::StatusOr<Group> Group::Subgroup(const std::vector<int>& ranks) const {
  return state_->Subgroup(ranks);
}

void Group::Close() const { state_->Close(); }

}  // namespace weft
