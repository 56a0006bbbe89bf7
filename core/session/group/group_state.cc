#include "core/session/group/group_state.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/session/group/membership.h"

namespace weft::internal {
namespace {

// Unlike absl::Hash, it is the same in every process.
class StableHash {
 public:
  // SplitMix64's step.
  StableHash& Add(uint64_t word) {
    state_ = (state_ ^ word) + 0x9e3779b97f4a7c15;
    state_ = (state_ ^ (state_ >> 30)) * 0xbf58476d1ce4e5b9;
    state_ = (state_ ^ (state_ >> 27)) * 0x94d049bb133111eb;
    state_ ^= state_ >> 31;
    return *this;
  }
  template <typename Range>
  StableHash& AddAll(const Range& items) {
    for (const auto item : items) Add(static_cast<std::make_unsigned_t<decltype(item)>>(item));
    return Add(items.size());
  }
  uint64_t value() const { return state_; }

 private:
  uint64_t state_ = 0;
};

int PositionOf(const std::vector<int>& ranks, int rank) {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

}  // namespace

GroupState::GroupState(std::shared_ptr<Membership> membership, std::vector<int> ranks,
                       uint64_t scope)
    : membership_(std::move(membership)),
      ranks_(std::move(ranks)),
      rank_(PositionOf(ranks_, membership_->traffic().group().rank())),
      scope_(scope) {}

Group GroupState::OfAllRanks(std::shared_ptr<Membership> membership) {
  std::vector<int> ranks(membership->traffic().group().size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return Group(
      std::shared_ptr<GroupState>(new GroupState(std::move(membership), std::move(ranks), 0)));
}

const Origin& GroupState::origin() const { return membership_->origin(); }

Traffic& GroupState::traffic() const { return membership_->traffic(); }

absl::Status GroupState::CheckOpen() const {
  if (!closed_) return absl::OkStatus();
  return absl::CancelledError(traffic().group().Describe(ranks_[rank_]) + " closed the subgroup");
}

absl::StatusOr<Transfer> GroupState::Next(Direction direction, int peer, std::string_view key) {
  WEFT_RETURN_IF_ERROR(origin().Check());
  const bool sends = direction == Direction::kSend;
  if (peer < 0 || peer >= size()) {
    return InvalidArgument("there is no rank ", peer, " in a group of ", size());
  }
  if (peer == rank_) {
    return InvalidArgument("rank ", rank_, " cannot ", sends ? "send to" : "receive from",
                           " itself");
  }
  StableHash hash;
  hash.Add(scope_).Add(sends ? rank_ : peer).Add(sends ? peer : rank_).AddAll(key);
  Transfer transfer{.peer = ranks_[peer], .key = {.step = hash.value()}, .scope = scope_};
  transfer.name = key.empty() ? "a tensor" : absl::StrCat("\"", absl::Utf8SafeCEscape(key), "\"");

  std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(CheckOpen());  // Under the lock, so that Close counts every tensor.
  const auto abandoned = abandoned_.lower_bound({hash.value(), 0});
  const bool resumes = abandoned != abandoned_.end() && abandoned->first == hash.value();
  transfer.key.id =
      resumes ? abandoned_.extract(abandoned).value().second : counts_[hash.value()]++;
  return transfer;
}

absl::StatusOr<Transfer> GroupState::NextSend(const Tensor& tensor, int to, std::string_view key) {
  if (!tensor) return InvalidArgument("a null tensor cannot be sent");
  return Next(Direction::kSend, to, key);
}

absl::StatusOr<Transfer> GroupState::NextRecv(int from, std::string_view key, const Tensor& out) {
  if (out && out.storage()->access() != Storage::Access::kWritable) {
    return InvalidArgument("cannot receive into a tensor that is read-only");
  }
  return Next(Direction::kRecv, from, key);
}

absl::Status GroupState::Send(const Tensor& tensor, int to, std::string_view key) {
  WEFT_ASSIGN_OR_RETURN(const Transfer transfer, NextSend(tensor, to, key));
  return traffic().Send(transfer, tensor);
}

Future<> GroupState::SendAsync(Tensor tensor, int to, std::string_view key) {
  const absl::StatusOr<Transfer> transfer = NextSend(tensor, to, key);
  if (!transfer.ok()) return Future<>(transfer.status());
  return traffic().SendAsync(*transfer, std::move(tensor));
}

Future<Tensor> GroupState::RecvAsync(int from, std::string_view key, Tensor out) {
  absl::StatusOr<Transfer> transfer = NextRecv(from, key, out);
  if (!transfer.ok()) return Future<Tensor>(transfer.status());
  return traffic().RecvAsync(*std::move(transfer), std::move(out));
}

absl::StatusOr<Tensor> GroupState::Recv(int from, std::string_view key, Tensor out) {
  WEFT_ASSIGN_OR_RETURN(Transfer transfer, NextRecv(from, key, out));
  const int peer = transfer.peer;
  const comm::Key place = transfer.key;
  const Future<Tensor> received = traffic().RecvAsync(std::move(transfer), std::move(out));
  absl::StatusOr<Tensor> result = received.Await();
  // If the wait was interrupted, the tensor is left for the next receive.
  if (!received.is_ready() && traffic().group().CancelRecv(peer, place, result.status())) {
    std::lock_guard lock(mutex_);
    abandoned_.emplace(place.step, place.id);
  }
  return result;
}

std::weak_ptr<Driver> GroupState::driver() const { return traffic().driver(); }

void GroupState::StartCollective(comm::CollectiveCall call, comm::RecvCallback done) {
  if (origin().is_inherited()) return done(origin().Check());
  call.ranks = ranks_;
  call.refusal.Update(CheckOpen());
  traffic().StartCollective(scope_, std::move(call), std::move(done));
}

void GroupState::AbortStep(uint64_t step, const absl::Status& cause) {
  if (origin().is_inherited()) return;
  traffic().AbortStep(ranks_, step, cause);
}

absl::StatusOr<Group> GroupState::Subgroup(const std::vector<int>& ranks) {
  WEFT_RETURN_IF_ERROR(origin().Check());
  WEFT_RETURN_IF_ERROR(CheckOpen());
  std::vector<int> members;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size()) {
      return InvalidArgument("there is no rank ", rank, " in a group of ", size());
    }
    if (std::ranges::count(ranks, rank) > 1) {
      return InvalidArgument("a subgroup names rank ", rank, " twice");
    }
    members.push_back(ranks_[rank]);
  }
  if (PositionOf(ranks, rank_) == std::ssize(ranks)) {
    return InvalidArgument("rank ", rank_, " is not in the subgroup [", absl::StrJoin(ranks, ", "),
                           "]; only its members make it");
  }
  std::unique_lock lock(mutex_);
  const uint64_t earlier = subgroups_[ranks]++;
  lock.unlock();
  const uint64_t scope = StableHash().Add(~scope_).AddAll(ranks).Add(earlier).value() | 1;
  return Group(std::shared_ptr<GroupState>(new GroupState(membership_, std::move(members), scope)));
}

void GroupState::Close() {
  if (scope_ == 0) return membership_->Close();
  if (origin().is_inherited()) return;
  std::unique_lock lock(mutex_);
  if (closed_.exchange(true)) return;
  const Closure closure{steps_, counts_};
  lock.unlock();
  traffic().CloseSubgroup(scope_, ranks_, closure);
}

}  // namespace weft::internal
