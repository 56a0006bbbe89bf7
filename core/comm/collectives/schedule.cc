#include "core/comm/collectives/schedule.h"

#include <algorithm>

#include "core/base/units.h"

namespace weft::comm {
namespace {

using enum CollectiveKind;

// A second hop pays only if it spares a rank from sending more than this.
constexpr int64_t kOneHopBytes = 64 * kKiB;
// More than this, over all ranks' inputs, takes longer than waking a thread does.
constexpr int64_t kQuickBytes = 128 * kKiB;

// A round's pieces should still be in the cache when they are read, yet be worth a message each.
constexpr int64_t kRoundBytes = 2 * kMiB;
constexpr int64_t kLeastPieceBytes = 64 * kKiB;
constexpr int64_t kMostPieceBytes = 256 * kKiB;
// An all-reduce of one hop overwrites what it sends. The first round sends copies.
static_assert(kOneHopBytes <= kLeastPieceBytes);

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

Share ShareOf(int64_t rows, int position, int ranks) {
  const int64_t each = rows / ranks;
  const int64_t odd = rows % ranks;
  return {(each * position) + std::min<int64_t>(position, odd), each + (position < odd ? 1 : 0)};
}

Schedule::Schedule(const CollectiveCall& call) {
  if (call.kind == kBarrier) return;
  kind_ = call.kind;
  dtype_ = call.input.dtype();
  ranks_ = static_cast<int>(call.ranks.size());
  root_ = HasRoot(kind_) ? call.root : 0;
  size_ = call.input.size();
  rows_ = call.input.rank() > 0 ? call.input.dim(0) : 1;
  if (ranks_ == 1) return;

  relays_ = (kind_ == kAllReduce || (HasRoot(kind_) && ranks_ > 2)) &&
            call.input.byte_size() > kOneHopBytes / (ranks_ - 1);
  // The first rank that is sent anything is sent the most.
  const int first = kind_ == kBroadcast ? (root_ == 0 ? 1 : 0) : relays_ ? 0 : root_;
  const int64_t bytes = AllPieces(root_, first).count * SizeOf(dtype_);
  const int64_t piece = std::clamp(kRoundBytes / ranks_, kLeastPieceBytes, kMostPieceBytes);
  rounds_ = std::max<int64_t>(1, DivideUp(bytes, piece));
}

bool Schedule::is_slow() const { return size_ * SizeOf(dtype_) > kQuickBytes / ranks_; }

Share Schedule::AllPieces(int from, int to) const {
  const Share all{0, size_};
  if (size_ == 0) return all;
  switch (kind_) {
    case kBroadcast:
      if (from != root_) return {};
      return relays_ && to != root_ ? ShareOf(size_, to > root_ ? to - 1 : to, ranks_ - 1) : all;
    case kReduce:
      if (!relays_ && to != root_) return {};
      [[fallthrough]];
    case kAllReduce:
      return relays_ ? ShareOf(size_, to, ranks_) : all;
    case kReduceScatter:
    case kAllToAll: {
      const Share rows = ShareOf(rows_, to, ranks_);
      return {rows.first * (size_ / rows_), rows.count * (size_ / rows_)};
    }
    case kAllGather:
    case kBarrier:
      break;
  }
  return all;
}

Share Schedule::Piece(int from, int to, int64_t round) const {
  const Share all = AllPieces(from, to);
  if (rounds_ == 1) return all;
  const int64_t each = DivideUp(all.count, rounds_);
  const int64_t before = std::min(each * round, all.count);
  return {all.first + before, std::min(each, all.count - before)};
}

int64_t Schedule::Landing(int from, int to, int64_t round) const {
  const int64_t first = Piece(from, to, round).first;
  if (kind_ == kAllGather) return (from * size_) + first;
  if (kind_ != kReduceScatter && kind_ != kAllToAll) return first;
  const Share all = AllPieces(from, to);
  return (kind_ == kAllToAll ? from * all.count : 0) + first - all.first;
}

Share Schedule::Relay(int from, int to, int64_t round) const {
  if (!relays_ || from == to) return {};
  if (kind_ == kBroadcast && (from == root_ || to == root_)) return {};
  if (kind_ == kReduce && to != root_) return {};
  return Piece(root_, from, round);
}

}  // namespace weft::comm
