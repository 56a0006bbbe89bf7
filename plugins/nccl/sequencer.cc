#include "plugins/nccl/sequencer.h"

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

// A cancelled collective is remembered until every rank has started it, which one may never do.
constexpr size_t kMaxGatherings = 1 << 20;

}  // namespace

Status Sequencer::On(int from, const TransferReady& message) {
  if (message.to < 0 || message.to >= ranks_ || message.to == from) {
    return Violation(absl::StrCat("it has a transfer for rank ", message.to));
  }
  ready_.push_back({from, message.to, message.id});
  if (ready_.size() == kMaxTransfersInGroup) Flush();
  return {};
}

Status Sequencer::On(int from, const CollectiveReady& message) {
  return Hear(from, message.id, message.description, {});
}

Status Sequencer::On(int from, const CollectiveDeclined& message) {
  return Hear(from, message.id, {}, message.cause);
}

Status Sequencer::On(int from, const CollectiveWithdrawn& message) {
  const auto found = gatherings_.find(message.id);
  if (found == gatherings_.end()) return {};
  if (!found->second.heard[from]) return Violation("it withdrew a collective that it never began");
  Refuse(message.id, found->second, message.cause);
  return {};
}

void Sequencer::Flush() {
  if (ready_.empty()) return;
  std::map<int, std::vector<TransferOrder::Transfer>> by_rank;
  for (const TransferOrder::Transfer& transfer : std::exchange(ready_, {})) {
    by_rank[transfer.from].push_back(transfer);
    by_rank[transfer.to].push_back(transfer);
  }
  ++last_number_;
  for (auto& [rank, transfers] : by_rank) {
    send_(rank, TransferOrder{last_number_, std::move(transfers)});
  }
}

Status Sequencer::Hear(int from, uint64_t id, const std::string& description,
                       const Status& declined) {
  Gathering& gathering = gatherings_[id];
  if (gatherings_.size() > kMaxGatherings) {
    return {Code::kResourceExhausted, "began too many collectives that other ranks never did"};
  }
  gathering.heard.resize(ranks_);
  if (gathering.heard[from]) return Violation("it began a collective twice");
  gathering.heard[from] = true;

  Status failure = gathering.failure.ok() ? declined : gathering.failure;
  if (failure.ok() && gathering.waiting.empty()) gathering.description = description;
  if (failure.ok() && description != gathering.description) {
    failure = {Code::kInvalidArgument,
               absl::StrCat("rank ", gathering.waiting.front(), " began ", gathering.description,
                            ", but rank ", from, " began ", description)};
  }
  if (declined.ok()) gathering.waiting.push_back(from);
  if (!failure.ok()) Refuse(id, gathering, failure);

  if (++gathering.count < ranks_) return {};
  if (failure.ok()) {
    ++last_number_;
    for (const int rank : gathering.waiting) send_(rank, CollectiveOrder{last_number_, id});
  }
  gatherings_.erase(id);
  return {};
}

void Sequencer::Refuse(uint64_t id, Gathering& gathering, const Status& cause) {
  if (gathering.failure.ok()) gathering.failure = cause;
  for (const int rank : std::exchange(gathering.waiting, {})) {
    send_(rank, CollectiveRefused{id, gathering.failure});
  }
}

}  // namespace weft::plugin::nccl
