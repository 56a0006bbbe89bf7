// Collectives over any Group, and so over any transport.
//
// Every rank gets the same bits, and the same on every run. Ranks always check that they agree on
// the call; if they do not, every one fails with an error that shows both sides. schedule.h has the
// algorithms, and ballot.h the check.
//
// Elements are combined in the order of the ranks, whatever the tensor's size, and keep their type:
//
//   - Integer sums and products wrap. An integer mean never overflows, and rounds towards zero.
//   - float16 and bfloat16 are combined as float32, and rounded once.
//   - If any rank has a NaN, so do min and max.
//   - For bool, sum and max are "or", product and min are "and", and mean is refused.
//
// If every rank's tensors are on its GPU, and a DeviceTeam of these very ranks supports the call,
// the team runs it, with its own arithmetic. Other GPU tensors are staged through the host.

#ifndef CORE_COMM_COLLECTIVES_COLLECTIVES_H_
#define CORE_COMM_COLLECTIVES_COLLECTIVES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/comm/group.h"
#include "core/tensor/reduction.h"
#include "core/tensor/tensor.h"

namespace weft::comm {

// What each does with an input of shape [d, ...] among n ranks:
enum class CollectiveKind : uint8_t {
  kBroadcast,      // The root's input. The others' inputs give only the type and shape.
  kAllReduce,      // All inputs, combined.
  kReduce,         // The same, on the root. The others get their inputs back, unchanged.
  kAllGather,      // [n, d, ...]: all inputs, stacked.
  kReduceScatter,  // This rank's share of the rows of the combination; see ShareOf.
  kAllToAll,       // [d, ...], where n divides d: block r is rank r's block for this rank.
  kBarrier,        // No input, and a null result.
};

// As in "all-reduce".
std::string_view NameOf(CollectiveKind kind);

// Rows [first, first + count) of `rows` go to `position` among `ranks`. The first ranks take one
// more each, if it does not divide.
struct Share {
  int64_t first = 0;
  int64_t count = 0;
};
Share ShareOf(int64_t rows, int position, int ranks);

struct CollectiveCall {
  CollectiveKind kind = CollectiveKind::kBarrier;
  Reduction reduction = Reduction::kSum;
  int root = 0;  // A position in `ranks`.

  // The members that take part, this one included, in the same order on all.
  std::vector<int> ranks;

  // The same on all ranks, and never used twice. Aborting `step` on the Group ends the call. Its
  // tensors travel under keys of that step whose ids have the top bit set.
  uint64_t step = 0;
  uint32_t index = 0;  // Below 2^23. Tells apart the collectives of one step.

  // Text that the ranks must agree on too, such as a node's name.
  std::string label;
  // If this rank cannot take part, say why here: every rank then fails with that, as soon as all
  // have called. Only `ranks`, `step` and `index` need be right.
  absl::Status refusal;

  // On the host or on the Group's device. It must not change until `done`.
  Tensor input;
  // Null: it is allocated where the input is. It may be the input, if their shapes are the same,
  // but must not overlap it otherwise. Only the root of a reduce uses it.
  Tensor output;
  // For an output on the host, and for staging. Null is the system allocator. Scratch memory comes
  // from the transport or from a pool, and does not grow with the tensor.
  std::shared_ptr<Allocator> allocator;
};

// Starts a collective and returns at once. `done` gets the output, as a Group's callbacks do, and
// only once nothing can read or write this call's tensors any more.
//
// A disagreement, a refusal, a wrong call and a failure to allocate or to stage an input fail every
// rank, write no output, and leave the Group and the step as they were. The end of the Group fails
// every rank too. But these fail only the rank that they befall:
//
//   - an abort of the step, or any other error from a transfer, the DeviceTeam or the GPU;
//   - `ranks` or `index` out of range, or `ranks` without this member;
//   - `ranks` that differ from a peer's, which only two that name each other can notice.
//
// The caller must then abort the step on ALL the ranks, or close the Group, and so must a rank that
// will never make its call. Until then the others may wait, and so may this rank's `done`, as they
// may still be reading its tensors. The output, even if it is the input, is then undefined.
void RunCollective(std::shared_ptr<Group> group, CollectiveCall call, RecvCallback done);

}  // namespace weft::comm

#endif  // CORE_COMM_COLLECTIVES_COLLECTIVES_H_
