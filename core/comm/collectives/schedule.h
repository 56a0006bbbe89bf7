// Which elements go from whom to whom, and when. Every collective has the same two hops:
//
//   1. Each rank sends each other a piece of its input. The receiver puts the pieces in place, or
//      combines them in the order of the ranks.
//   2. It relays that result to those who need it too.
//
// All-gather, reduce-scatter and all-to-all need only the first hop. So do a small broadcast,
// reduce and all-reduce, which send the whole input straight to whoever needs it. For large ones,
// each rank owns a share of the elements: it gets only that share in the first hop, and relays it
// in the second. An all-reduce then sends 2(n-1)/n of its input from each rank, which is the least
// possible.
//
// A ring sends as much, but in 2(n-1) hops, and it combines each share in another order. Here no
// partial result travels, so each element is rounded alike whatever the tensor's size.
//
// What is large is cut into rounds, a few of which are under way at once. That overlaps the hops
// with the arithmetic, and bounds the scratch memory.

#ifndef CORE_COMM_COLLECTIVES_SCHEDULE_H_
#define CORE_COMM_COLLECTIVES_SCHEDULE_H_

#include <cstdint>

#include "core/comm/collectives/collectives.h"

namespace weft::comm {

constexpr bool HasRoot(CollectiveKind kind) {
  return kind == CollectiveKind::kBroadcast || kind == CollectiveKind::kReduce;
}

constexpr bool Combines(CollectiveKind kind) {
  return kind == CollectiveKind::kAllReduce || kind == CollectiveKind::kReduce ||
         kind == CollectiveKind::kReduceScatter;
}

// Ranks that agree on a call compute the same Schedule. Here a rank is a position in the call's
// list, and a Share counts elements; an empty one is not sent.
class Schedule {
 public:
  // Moves nothing, in one round.
  Schedule() = default;
  // `call` is valid.
  explicit Schedule(const CollectiveCall& call);

  CollectiveKind kind() const { return kind_; }
  DType dtype() const { return dtype_; }
  int64_t rounds() const { return rounds_; }
  // Whether it copies or combines too much for a polling thread.
  bool is_slow() const;

  // The first hop: what `to` takes of the input of `from`, who may be the same rank.
  Share Piece(int from, int to, int64_t round) const;
  // Where that piece, or its combination, starts in the output of `to`.
  int64_t Landing(int from, int to, int64_t round) const;
  // The second hop: what `to` takes of the output of `from`. It has the same place in both.
  Share Relay(int from, int to, int64_t round) const;

 private:
  Share AllPieces(int from, int to) const;

  CollectiveKind kind_ = CollectiveKind::kBarrier;
  DType dtype_ = DType::kUint8;
  int ranks_ = 1;
  int root_ = 0;
  int64_t size_ = 0;  // Of one input.
  int64_t rows_ = 0;
  bool relays_ = false;
  int64_t rounds_ = 1;
};

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_SCHEDULE_H_
