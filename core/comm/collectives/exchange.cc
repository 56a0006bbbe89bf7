#include "core/comm/collectives/exchange.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/comm/collectives/combine.h"
#include "core/comm/collectives/keys.h"

namespace weft::comm {
namespace {

// Callbacks may fire inline, and each `done` may start the next collective. Deeper than this, the
// work moves to a fresh stack.
constexpr int kMaxNesting = 8;
thread_local int nesting = 0;

bool operator==(Share a, Share b) { return a.first == b.first && a.count == b.count; }

}  // namespace

Exchange::Exchange(Setup setup, Done done)
    : group_(std::move(setup.group)),
      ranks_(setup.call.ranks.begin(), setup.call.ranks.end()),
      size_(static_cast<int>(ranks_.size())),
      position_(setup.position),
      first_key_{setup.call.step, kCollectiveBit | uint64_t{setup.call.index} << kIndexShift |
                                      (setup.is_second ? kSecondExchangeBit : 0)},
      reduction_(setup.call.reduction),
      schedule_(setup.schedule),
      rank_list_(DescribeRanks(setup.call)),
      terms_(DescribeTerms(setup.call)),
      objection_(std::move(setup.objection)),
      ballot_{setup.stance, rank_list_, terms_, objection_.code(), objection_.message()},
      scratch_(*group_),
      input_(std::move(setup.input)),
      output_(std::move(setup.output)),
      done_(std::move(done)) {}

void Exchange::Start(Setup setup, Done done) {
  const auto exchange = std::make_shared<Exchange>(std::move(setup), std::move(done));
  exchange->Advance(Lock(exchange->mutex_));
}

Key Exchange::KeyOf(int64_t round, Hop hop) const {
  return {first_key_.step, first_key_.id | (hop == Hop::kSecond ? kSecondHopBit : 0) | round};
}

Exchange::Task Exchange::NextTask() {
  if (stage_ == Stage::kOver) return Task::kNone;
  if (stage_ == Stage::kNew) return Task::kVote;
  if (stage_ == Stage::kAbandoned) return users_ == 0 ? Task::kFinish : Task::kNone;
  if (!error_.ok()) return Task::kAbandon;
  if (stage_ == Stage::kVoting) return RoundOf(0).awaited == 0 ? Task::kCount : Task::kNone;

  // Opening comes first, as it gives the peers something to do.
  if (opened_ < round_count_ && opened_ - closed_ < kRoundsUnderWay &&
      RoundOf(opened_).unsettled == 0) {
    return Task::kOpen;
  }
  if (closed_ < opened_ && RoundOf(closed_).awaited == 0) return Task::kClose;
  // Even loans of copies are awaited: this process may exit next, and the peers must have read
  // them.
  const bool settled = std::ranges::all_of(rounds_, [](auto& round) { return !round.unsettled; });
  return closed_ == round_count_ && settled ? Task::kFinish : Task::kNone;
}

void Exchange::Advance(Lock lock) {
  if (std::exchange(working_, true)) return lock.unlock();
  Work(std::move(lock), /*is_deferred=*/false);
}

void Exchange::Work(Lock lock, bool is_deferred) {
  for (Task task = NextTask(); task != Task::kNone; task = NextTask()) {
    const bool slow = schedule_.is_slow() && task != Task::kAbandon && task != Task::kFinish;
    if (!is_deferred && (slow || nesting >= kMaxNesting)) {
      lock.unlock();
      return group_->Defer(
          [self = shared_from_this()] { self->Work(Lock(self->mutex_), /*is_deferred=*/true); });
    }
    // Only the thread that works writes the stage and these counts, so tasks may read them.
    if (task == Task::kVote) stage_ = Stage::kVoting;
    if (task == Task::kFinish) stage_ = Stage::kOver;
    const int64_t round = task == Task::kOpen ? opened_++ : task == Task::kClose ? closed_++ : 0;
    lock.unlock();
    ++nesting;
    switch (task) {
      case Task::kVote:
        Vote();
        break;
      case Task::kCount:
        CountVotes();
        break;
      case Task::kOpen:
        Open(round);
        break;
      case Task::kClose:
        Close(round);
        break;
      case Task::kAbandon:
        Abandon();
        break;
      case Task::kFinish:
      case Task::kNone:
        Finish();
        break;
    }
    --nesting;
    lock.lock();
  }
  working_ = false;
  lock.unlock();
}

void Exchange::Fail(absl::Status error) {
  Lock lock(mutex_);
  error_.Update(std::move(error));
  Advance(std::move(lock));
}

void Exchange::Vote() {
  // A peer that has our ballot may count on our taking its own.
  for (int turn = 1; turn < size_; ++turn) ReceivePiece(Peer(turn), 0);
  FindExportAllocator();
  Parcel parcel;
  Share packed;
  for (int turn = 1; turn < size_; ++turn) {
    const Share piece = schedule_.Piece(position_, Peer(turn), 0);
    if (!parcel.tensor || piece != packed) {
      const std::span<const std::byte> bytes = BytesOf(input_, packed = piece);
      parcel.tensor = NewScratch(DType::kUint8, EncodedSize(ballot_) + bytes.size());
      if (!parcel.tensor) return;
      Encode(ballot_, parcel.tensor.mutable_data());
      CopyForPeers(bytes, parcel.tensor);
    }
    Lend(parcel, Peer(turn), 0, Hop::kFirst);
  }
}

void Exchange::CountVotes() {
  // Every ballot has come, so no callback writes these.
  std::vector<Tensor>& messages = RoundOf(0).pieces;
  absl::InlinedVector<Ballot, 8> ballots(size_, ballot_);
  for (int turn = 1; turn < size_; ++turn) {
    const std::optional<Ballot> ballot = Decode(messages[Peer(turn)].bytes());
    if (!ballot) return Fail(Malformed(Peer(turn)));
    ballots[Peer(turn)] = *ballot;
  }
  verdict_ = Count(*group_, ranks_, ballots);
  const bool goes_on = verdict_.ok() && *verdict_ == Verdict::kOnHost;
  for (int turn = 1; goes_on && turn < size_; ++turn) {
    const int from = Peer(turn);
    const int64_t count = schedule_.Piece(from, position_, 0).count;
    const std::span<const std::byte> piece = ballots[from].piece;
    if (piece.size() != count * SizeOf(schedule_.dtype())) return Fail(Malformed(from));
    StorageRef storage = messages[from].storage();
    const size_t offset = piece.data() - storage->data();
    messages[from] = Tensor(schedule_.dtype(), {count}, std::move(storage), offset);
  }
  {
    std::lock_guard lock(mutex_);
    stage_ = Stage::kAgreed;
    round_count_ = goes_on ? schedule_.rounds() : 0;
    opened_ = goes_on ? 1 : 0;
  }
  if (!goes_on) return messages.clear();
  // The pairs may have connected since the vote.
  if (schedule_.is_slow()) FindExportAllocator();
  ReceiveRelays(0);
}

void Exchange::Open(int64_t round) {
  // In place, an all-to-all receives each piece over the one that it sends.
  const bool must_copy =
      schedule_.kind() == CollectiveKind::kAllToAll && input_.data() == output_.data();
  Parcel parcel;
  Share packed;
  for (int turn = 1; turn < size_; ++turn) {
    const Share piece = schedule_.Piece(position_, Peer(turn), round);
    if (piece.count == 0) continue;
    if (piece != std::exchange(packed, piece)) {
      parcel = Pack(input_.View({piece.count}, piece.first), must_copy);
    }
    if (!parcel.tensor) return;
    Lend(parcel, Peer(turn), round, Hop::kFirst);
  }
  for (int turn = 1; turn < size_; ++turn) {
    const int from = Peer(turn);
    const int64_t count = schedule_.Piece(from, position_, round).count;
    if (count == 0) continue;
    if (Combines(schedule_.kind())) {
      ReceivePiece(from, round);
    } else {
      ReceiveInto({schedule_.Landing(from, position_, round), count}, from, round, Hop::kFirst);
    }
  }
  ReceiveRelays(round);
}

void Exchange::Close(int64_t round) {
  // Every piece has come, so no callback writes these.
  std::vector<Tensor>& pieces = RoundOf(round).pieces;
  pieces.resize(size_);
  const auto landing = [&](int from) {
    return output_.mutable_data() +
           (schedule_.Landing(from, position_, round) * SizeOf(schedule_.dtype()));
  };
  const Share own = schedule_.Piece(position_, position_, round);
  if (own.count > 0) pieces[position_] = input_.View({own.count}, own.first);

  Parcel result;
  if (!Combines(schedule_.kind())) {
    for (int from = 0; output_ && from < size_; ++from) {
      if (pieces[from].size() == 0 || pieces[from].data() == landing(from)) continue;
      std::ranges::copy(pieces[from].bytes(), landing(from));
    }
  } else if (own.count > 0) {
    // A reduce has an output only on its root.
    if (!output_) result.tensor = NewScratch(schedule_.dtype(), own.count);
    if (!output_ && !result.tensor) return;
    absl::InlinedVector<const std::byte*, 8> sources;
    for (const Tensor& piece : pieces) sources.push_back(piece.data());
    Combine(reduction_, schedule_.dtype(), sources, own.count,
            output_ ? landing(position_) : result.tensor.mutable_data());
  }
  pieces.clear();

  for (int turn = 1; turn < size_; ++turn) {
    const Share relay = schedule_.Relay(position_, Peer(turn), round);
    if (relay.count == 0) continue;
    if (!result.tensor) {
      result = Pack(output_.View({relay.count}, relay.first), /*must_copy=*/false);
    }
    if (!result.tensor) return;
    Lend(result, Peer(turn), round, Hop::kSecond);
  }
}

void Exchange::Abandon() {
  // Destroyed after the lock is released.
  std::array<std::vector<Tensor>, kRoundsUnderWay> pieces;
  Lock lock(mutex_);
  const bool had_agreed = std::exchange(stage_, Stage::kAbandoned) == Stage::kAgreed;
  for (int i = 0; i < kRoundsUnderWay; ++i) pieces[i].swap(rounds_[i].pieces);
  const absl::Status error = error_;
  lock.unlock();
  // A refusal or a disagreement says more than whatever followed from it.
  if (verdict_.ok()) verdict_ = error;
  // Nothing else takes back the receives that are to fill the output.
  if (had_agreed && round_count_ > 0) group_->AbortStep(first_key_.step, error);
}

void Exchange::Finish() {
  for (Tensor* tensor : {&input_, &output_}) Tensor dropped = std::move(*tensor);
  exportable_.reset();
  std::exchange(done_, nullptr)(std::move(verdict_));
}

}  // namespace weft::comm
