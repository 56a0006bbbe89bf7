#include "plugins/nccl/transfers.h"

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

Status InUse(TransferId id) {
  return {Code::kInvalidArgument, absl::StrCat("transfer ", id, " has begun already")};
}

Status NotOffered(TransferId id, uint64_t size) {
  return {Code::kFailedPrecondition,
          absl::StrCat("the sender has no transfer ", id, " of ", size, " bytes on offer")};
}

}  // namespace

Status Transfers::Offer(int to, TransferId id, const TensorView& source) {
  if (Status status = CheckOnDevice(source, team_.device()); !status.ok()) return status;
  if (source.size == 0) return {};
  return sources_.emplace(Key(to, id), Buffer{source, State::kOffered}).second ? Status()
                                                                               : InUse(id);
}

void Transfers::Fetch(int from, TransferId id, const TensorView& destination, StatusCallback done) {
  const Key key(from, id);
  const Status status = CheckOnDevice(destination, team_.device());
  if (!status.ok() || destination.size == 0) return done(status);
  if (destinations_.contains(key)) return done(InUse(id));
  destinations_.emplace(key, Buffer{destination, State::kPreparing, std::move(done)});
  team_.devices().WhenReady(destination, team_.Resume([this, key](const Status& ready) {
    if (!ready.ok()) return Finish(destinations_, key, ready);
    Buffer& buffer = destinations_.at(key);
    buffer.state = State::kCommitted;
    team_.Send(key.first, Want{key.second, buffer.view.size});
  }));
}

void Transfers::Release(int to, TransferId id, StatusCallback done) {
  const auto found = sources_.find({to, id});
  if (found == sources_.end()) return done({});
  Buffer& source = found->second;
  if (source.done) return done({Code::kInvalidArgument, "the transfer was released twice"});
  source.done = std::move(done);
  if (source.state == State::kOffered || source.state == State::kSpent) Spend({to, id});
}

Status Transfers::On(int from, const Want& want) {
  const Key key(from, want.id);
  const auto found = sources_.find(key);
  if (found == sources_.end() || found->second.view.size != want.size ||
      found->second.state == State::kSpent) {
    team_.Send(from, WantRefused{want.id, NotOffered(want.id, want.size)});
    return {};
  }
  Buffer& source = found->second;
  if (source.state != State::kOffered) return Violation("it asked for a transfer twice");
  source.state = State::kPreparing;
  team_.devices().WhenReady(source.view, team_.Resume([this, key](Status ready) {
    OnSourceReady(key, std::move(ready));
  }));
  return {};
}

void Transfers::OnSourceReady(Key key, Status status) {
  const auto [to, id] = key;
  Buffer& source = sources_.at(key);
  if (status.ok() && source.done) status = NotOffered(id, source.view.size);
  if (!status.ok()) {
    team_.Send(to, WantRefused{id, std::move(status)});
    return Spend(key);
  }
  source.state = State::kCommitted;
  team_.Send(kSequencerRank, TransferReady{to, id});
}

Status Transfers::On(int from, const WantRefused& refusal) {
  const auto found = destinations_.find({from, refusal.id});
  if (found == destinations_.end() || found->second.state != State::kCommitted) {
    return Violation("it refused a transfer that was not waiting");
  }
  Finish(destinations_, found->first, refusal.cause);
  return {};
}

Status Transfers::On(int from, const TransferOrder& order) {
  if (from != kSequencerRank || order.transfers.empty()) return Violation("it gave a bad order");
  std::vector<Move> moves;
  std::vector<Key> sent;
  std::vector<Key> received;
  for (const TransferOrder::Transfer& transfer : order.transfers) {
    const bool sending = transfer.from == team_.rank();
    const Key key(sending ? transfer.to : transfer.from, transfer.id);
    Buffers& buffers = sending ? sources_ : destinations_;
    const auto found = buffers.find(key);
    if ((!sending && transfer.to != team_.rank()) || found == buffers.end() ||
        found->second.state != State::kCommitted) {
      return Violation("it numbered a transfer that was not ready");
    }
    Buffer& buffer = found->second;
    buffer.state = State::kNumbered;
    moves.push_back({sending ? Move::Direction::kSend : Move::Direction::kReceive, key.first,
                     buffer.view.data, buffer.view.size});
    (sending ? sent : received).push_back(key);
  }
  return schedule_.Add(order.number, std::move(moves),
                       [this, sent = std::move(sent), received = std::move(received)] {
                         for (const Key& key : sent) Spend(key);
                         for (const Key& key : received) Finish(destinations_, key, {});
                       });
}

void Transfers::Abandon(const Status& cause) {
  for (auto& [key, destination] : std::exchange(destinations_, {})) destination.done(cause);
  for (auto& [key, source] : std::exchange(sources_, {})) {
    if (source.done) source.done({});
  }
}

void Transfers::Spend(Key key) {
  Buffer& source = sources_.at(key);
  source.state = State::kSpent;
  if (source.done) Finish(sources_, key, {});
}

void Transfers::Finish(Buffers& buffers, Key key, const Status& status) {
  buffers.extract(key).mapped().done(status);
}

}  // namespace weft::plugin::nccl
