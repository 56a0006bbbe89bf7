#include "plugins/nccl/schedule.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::plugin::nccl {
namespace {

std::vector<int> Partners(const TeamContext& team, const Work& work, Move::Direction direction) {
  std::set<int> ranks;
  if (const auto* moves = std::get_if<std::vector<Move>>(&work)) {
    for (const Move& move : *moves) {
      if (move.direction == direction) ranks.insert(move.rank);
    }
  } else {
    for (int rank = 0; rank < team.ranks(); ++rank) ranks.insert(rank);
    ranks.erase(team.rank());
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace

Status Schedule::Add(uint64_t number, Work work, Callback<> completed) {
  if (number <= last_number_) return Violation("its numbers do not rise");
  last_number_ = number;
  if (groups_.empty()) waiting_since_ = Clock::now();
  groups_.push_back({number, std::holds_alternative<Collective>(work),
                     Partners(team_, work, Move::Direction::kReceive),
                     Partners(team_, work, Move::Direction::kSend), std::move(completed)});
  communicator_.Enqueue(std::move(work));
  return {};
}

Status Schedule::Poll() {
  if (!needs_polling()) return {};
  int finished = 0;
  const Status status = communicator_.Poll(&finished);
  for (; finished > 0; --finished) {
    const Group& group = groups_[finished_here_++];
    for (const int rank : group.receivers) team_.Send(rank, Finished{group.number});
  }
  Complete();
  return status;
}

void Schedule::OnFinished(int rank, uint64_t number) {
  finished_[rank] = std::max(finished_[rank], number);
  Complete();
}

void Schedule::OnConfirmed(uint64_t number) {
  for (uint64_t& finished : finished_) finished = std::max(finished, number);
  Complete();
}

void Schedule::Complete() {
  while (finished_here_ > 0 && Awaited(groups_.front()).empty()) {
    Group group = std::move(groups_.front());
    groups_.pop_front();
    --finished_here_;
    waiting_since_ = Clock::now();
    if (group.is_collective) confirmed_ = group.number;
    group.completed();
  }
}

std::vector<int> Schedule::Awaited(const Group& group) const {
  std::vector<int> ranks = group.senders;
  std::erase_if(ranks, [&](int rank) { return finished_[rank] >= group.number; });
  return ranks;
}

std::string Schedule::DescribeWait() const {
  const Group& group = groups_.front();
  std::set<int> ranks(group.senders.begin(), group.senders.end());
  ranks.insert(group.receivers.begin(), group.receivers.end());
  return absl::StrCat(group.number <= kJoinedNumber ? "NCCL's start"
                      : group.is_collective         ? "a collective"
                                                    : "a transfer",
                      " with rank", ranks.size() == 1 ? " " : "s ", absl::StrJoin(ranks, ", "));
}

int Schedule::Suspect() const {
  const Group& group = groups_.front();
  if (const std::vector<int> awaited = Awaited(group); !awaited.empty()) return awaited.front();
  return group.receivers.empty() ? team_.rank() : group.receivers.front();
}

}  // namespace weft::plugin::nccl
