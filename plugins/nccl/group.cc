#include "plugins/nccl/group.h"

#include <cstddef>

namespace weft::plugin::nccl {
namespace {

// An open group. Peers wait for ever for one that is left half issued, so whatever can throw, block
// or be refused is done before it opens, and it offers nothing but NCCL's own calls.
class GroupGuard {
 public:
  // The first error goes to `result`, which is complete once the guard is destroyed.
  GroupGuard(const NcclApi& api, const Target& target, ncclResult_t* result) noexcept
      : api_(api), target_(target), result_(*result = api.ncclGroupStart()), open_(ok()) {}
  ~GroupGuard() {
    if (!open_) return;
    const ncclResult_t ended = api_.ncclGroupEnd();
    if (ok()) result_ = ended;
  }
  GroupGuard(const GroupGuard&) = delete;
  GroupGuard& operator=(const GroupGuard&) = delete;

  // Each of NCCL's operations ends with a communicator and a stream.
  template <typename Function, typename... Arguments>
  void Call(Function NcclApi::* function, Arguments... arguments) noexcept {
    if (ok()) result_ = (api_.*function)(arguments..., target_.communicator, target_.stream);
  }

 private:
  bool ok() const { return result_ == ncclSuccess || result_ == ncclInProgress; }

  const NcclApi& api_;
  const Target& target_;
  ncclResult_t& result_;
  const bool open_;
};

ncclDataType_t TypeOf(const Collective& collective) noexcept {
  switch (static_cast<ElementType>(collective.element_type)) {
    case ElementType::kFloat16:
      return ncclFloat16;
    case ElementType::kBfloat16:
      return ncclBfloat16;
    case ElementType::kFloat32:
      return ncclFloat32;
    case ElementType::kFloat64:
      return ncclFloat64;
    case ElementType::kInt8:
      return ncclInt8;
    case ElementType::kInt32:
      return ncclInt32;
    case ElementType::kInt64:
      return ncclInt64;
    case ElementType::kUint8:
      return ncclUint8;
    case ElementType::kUint32:
      return ncclUint32;
    case ElementType::kUint64:
      return ncclUint64;
  }
  return ncclNumTypes;
}

ncclRedOp_t OperatorOf(const Collective& collective) noexcept {
  switch (collective.reduction) {
    case Collective::Reduction::kSum:
      return ncclSum;
    case Collective::Reduction::kMean:
      return ncclAvg;
    case Collective::Reduction::kMin:
      return ncclMin;
    case Collective::Reduction::kMax:
      return ncclMax;
    case Collective::Reduction::kProduct:
      return ncclProd;
  }
  return ncclNumOps;
}

void Add(GroupGuard& group, const Move& move) noexcept {
  if (move.direction == Move::Direction::kSend) {
    group.Call(&NcclApi::ncclSend, move.data, move.size, ncclUint8, move.rank);
  } else {
    group.Call(&NcclApi::ncclRecv, move.data, move.size, ncclUint8, move.rank);
  }
}

void Add(GroupGuard& group, const Collective& collective, int ranks) noexcept {
  const TensorView& input = collective.input;
  const TensorView& output = collective.output;
  if (input.size == 0 && output.size == 0) return;
  const uint64_t element = ElementSize(collective);
  switch (collective.kind) {
    case Collective::Kind::kBroadcast: {
      // A rank that lacks one of the two works in place.
      const TensorView& from = input.size != 0 ? input : output;
      const TensorView& to = output.size != 0 ? output : input;
      return group.Call(&NcclApi::ncclBroadcast, from.data, to.data, to.size, ncclUint8,
                        collective.root);
    }
    case Collective::Kind::kAllReduce:
      return group.Call(&NcclApi::ncclAllReduce, input.data, output.data, input.size / element,
                        TypeOf(collective), OperatorOf(collective));
    case Collective::Kind::kReduce:
      return group.Call(&NcclApi::ncclReduce, input.data, output.data, input.size / element,
                        TypeOf(collective), OperatorOf(collective), collective.root);
    case Collective::Kind::kAllGather:
      return group.Call(&NcclApi::ncclAllGather, input.data, output.data, input.size, ncclUint8);
    case Collective::Kind::kReduceScatter:
      return group.Call(&NcclApi::ncclReduceScatter, input.data, output.data, output.size / element,
                        TypeOf(collective), OperatorOf(collective));
    case Collective::Kind::kAllToAll: {
      // ncclAlltoAll would do the same, but only from NCCL 2.28.
      const uint64_t share = input.size / ranks;
      for (int rank = 0; rank < ranks; ++rank) {
        const uint64_t offset = rank * share;
        Add(group,
            {Move::Direction::kSend, rank, static_cast<std::byte*>(input.data) + offset, share});
        Add(group, {Move::Direction::kReceive, rank, static_cast<std::byte*>(output.data) + offset,
                    share});
      }
    }
  }
}

}  // namespace

ncclResult_t IssueGroup(const NcclApi& api, const Target& target, const Work& work) {
  ncclResult_t result = ncclSuccess;
  {
    GroupGuard group(api, target, &result);
    if (const auto* moves = std::get_if<std::vector<Move>>(&work)) {
      for (const Move& move : *moves) Add(group, move);
    } else {
      Add(group, *std::get_if<Collective>(&work), target.ranks);
    }
  }
  return result;
}

}  // namespace weft::plugin::nccl
