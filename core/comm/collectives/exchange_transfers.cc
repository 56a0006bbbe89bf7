// How an Exchange sends and receives its pieces.

#include <algorithm>
#include <utility>

#include "core/base/copy.h"
#include "core/base/status.h"
#include "core/comm/collectives/exchange.h"
#include "core/tensor/memory_pool.h"

namespace weft::comm {
namespace {

// One for the process, so that a run of collectives touches no fresh pages.
const std::shared_ptr<Allocator>& ScratchPool() {
  static const auto* const pool = new std::shared_ptr<Allocator>(std::make_shared<MemoryPool>());
  return *pool;
}

}  // namespace

absl::StatusOr<StorageRef> Exchange::Scratch::Allocate(size_t size) {
  absl::StatusOr<StorageRef> block = ScratchPool()->Allocate(size);
  if (!block.ok()) group_.Close(Annotate(block.status(), "a collective could not go on"));
  return block;
}

void Exchange::FindExportAllocator() {
  for (int turn = 1; exportable_ == nullptr && turn < size_; ++turn) {
    exportable_ = group_->ExportAllocator(ranks_[Peer(turn)], ScratchPool());
  }
}

Tensor Exchange::NewScratch(DType dtype, int64_t count) {
  const size_t size = count * SizeOf(dtype);
  absl::StatusOr<StorageRef> block = (exportable_ ? *exportable_ : scratch_).Allocate(size);
  if (!block.ok() && exportable_) block = scratch_.Allocate(size);
  if (block.ok()) return {dtype, {count}, *std::move(block)};
  Fail(block.status());
  return {};
}

std::span<const std::byte> Exchange::BytesOf(const Tensor& tensor, Share share) const {
  if (share.count == 0) return {};
  const size_t element = SizeOf(schedule_.dtype());
  return tensor.bytes().subspan(share.first * element, share.count * element);
}

void Exchange::CopyForPeers(std::span<const std::byte> bytes, Tensor& message) {
  static HandoverCopier copier;
  std::byte* place = message.mutable_bytes().last(bytes.size()).data();
  if (message.storage()->arena() != 0) return copier.Copy(place, bytes.data(), bytes.size());
  std::ranges::copy(bytes, place);
}

Exchange::Parcel Exchange::Pack(Tensor view, bool must_copy) {
  // One copy into memory that peers can read spares the transport two for each of them.
  if (!must_copy && (exportable_ == nullptr || view.storage()->arena() != 0)) {
    return {std::move(view), /*is_scratch=*/false};
  }
  Tensor copy = NewScratch(view.dtype(), view.size());
  if (copy) CopyForPeers(view.bytes(), copy);
  return {std::move(copy)};
}

void Exchange::Lend(const Parcel& parcel, int to, int64_t round, Hop hop) {
  const int uses = parcel.is_scratch ? 0 : 1;
  {
    std::lock_guard lock(mutex_);
    ++RoundOf(round).unsettled;
    users_ += uses;
  }
  group_->Lend(ranks_[to], KeyOf(round, hop), parcel.tensor,
               [this, self = shared_from_this(), round, uses](const absl::Status& status) {
                 Lock lock(mutex_);
                 error_.Update(status);
                 --RoundOf(round).unsettled;
                 users_ -= uses;
                 Advance(std::move(lock));
               });
}

absl::Status Exchange::Malformed(int from) const {
  return absl::InternalError(absl::StrCat(
      group_->Describe(ranks_[from]), " broke the protocol: it sent a malformed part of ", terms_));
}

absl::Status Exchange::Check(const Tensor& piece, int from, int64_t round) const {
  if (round > 0) {
    const bool fits = piece.dtype() == schedule_.dtype() &&
                      piece.size() == schedule_.Piece(from, position_, round).count;
    return fits ? absl::OkStatus() : Malformed(from);
  }
  const std::optional<Ballot> ballot = Decode(piece.bytes());
  if (!ballot) return Malformed(from);
  // This cannot wait for the count, as the rest of our list may never vote.
  if (ballot->ranks == ballot_.ranks) return absl::OkStatus();
  return Disagreement(*group_, ranks_[position_], ballot_, ranks_[from], *ballot);
}

void Exchange::ReceivePiece(int from, int64_t round) {
  {
    std::lock_guard lock(mutex_);
    RoundOf(round).pieces.resize(size_);
    ++RoundOf(round).awaited;
  }
  std::shared_ptr<Exchange> self = shared_from_this();
  RecvOptions options{.allocator = {self, &scratch_}, .adopt = true};
  group_->Recv(ranks_[from], KeyOf(round, Hop::kFirst), std::move(options),
               [this, self = std::move(self), from, round](absl::StatusOr<Tensor> piece) {
                 const absl::Status status =
                     piece.ok() ? Check(*piece, from, round) : piece.status();
                 Lock lock(mutex_);
                 error_.Update(status);
                 if (error_.ok()) RoundOf(round).pieces[from] = *std::move(piece);
                 --RoundOf(round).awaited;
                 Advance(std::move(lock));
               });
}

void Exchange::ReceiveInto(Share place, int from, int64_t round, Hop hop) {
  int& pending = hop == Hop::kFirst ? RoundOf(round).awaited : RoundOf(round).unsettled;
  {
    std::lock_guard lock(mutex_);
    ++pending;
    ++users_;
  }
  RecvOptions options{.destination = output_.View({place.count}, place.first)};
  group_->Recv(ranks_[from], KeyOf(round, hop), std::move(options),
               [this, self = shared_from_this(), &pending](absl::StatusOr<Tensor> filled) {
                 if (filled.ok()) *filled = {};
                 Lock lock(mutex_);
                 error_.Update(filled.status());
                 --pending;
                 --users_;
                 Advance(std::move(lock));
               });
}

// In place, a relay overwrites only what its sender has already read.
void Exchange::ReceiveRelays(int64_t round) {
  for (int turn = 1; turn < size_; ++turn) {
    const Share relay = schedule_.Relay(Peer(turn), position_, round);
    if (relay.count > 0) ReceiveInto(relay, Peer(turn), round, Hop::kSecond);
  }
}

}  // namespace weft::comm
