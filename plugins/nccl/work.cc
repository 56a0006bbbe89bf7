#include "plugins/nccl/work.h"

#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace weft::plugin::nccl {
namespace {

using Kind = Collective::Kind;
using Reduction = Collective::Reduction;

bool Reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
}

bool HasRoot(Kind kind) { return kind == Kind::kBroadcast || kind == Kind::kReduce; }

bool SizesFit(const Collective& collective, bool is_root, uint64_t ranks) {
  const uint64_t in = collective.input.size;
  const uint64_t out = collective.output.size;
  switch (collective.kind) {
    case Kind::kBroadcast:
      // The root needs no output, since it has the bytes already.
      return is_root ? out == in || out == 0 : in == 0;
    case Kind::kReduce:
      return out == (is_root ? in : 0);
    case Kind::kAllReduce:
      return out == in;
    case Kind::kAllGather:
      return out % ranks == 0 && out / ranks == in;
    case Kind::kReduceScatter:
      return in % ranks == 0 && in / ranks == out;
    case Kind::kAllToAll:
      return out == in && in % ranks == 0;
  }
  return false;
}

uintptr_t Address(const TensorView& view) { return reinterpret_cast<uintptr_t>(view.data); }

bool PartlyOverlap(const TensorView& a, const TensorView& b) {
  if (a.size == 0 || b.size == 0 || (a.data == b.data && a.size == b.size)) return false;
  return Address(a) < Address(b) + b.size && Address(b) < Address(a) + a.size;
}

}  // namespace

uint64_t ElementSize(const Collective& collective) {
  if (collective.kind > Kind::kAllToAll) return 0;
  if (!Reduces(collective.kind)) return 1;
  // NCCL's minimum and maximum drop a NaN that the host's would keep, and its mean of integers
  // wraps round before it divides.
  const Reduction reduction = collective.reduction;
  const bool for_any = reduction == Reduction::kSum || reduction == Reduction::kProduct;
  const bool for_floats = for_any || reduction == Reduction::kMean;
  const bool for_integers = for_any || reduction == Reduction::kMin || reduction == Reduction::kMax;
  switch (static_cast<ElementType>(collective.element_type)) {
    using enum ElementType;
    case kInt8:
    case kUint8:
      return for_integers ? 1 : 0;
    case kInt32:
    case kUint32:
      return for_integers ? 4 : 0;
    case kInt64:
    case kUint64:
      return for_integers ? 8 : 0;
    case kFloat16:
    case kBfloat16:
      return for_floats ? 2 : 0;
    case kFloat32:
      return for_floats ? 4 : 0;
    case kFloat64:
      return for_floats ? 8 : 0;
  }
  return 0;
}

Status Validate(const Collective& collective, int rank, int ranks, int device) {
  const uint64_t element = ElementSize(collective);
  if (element == 0) {
    return {Code::kUnimplemented,
            "nccl lacks this collective, or its reduction for this type; ask Supports first"};
  }
  const auto invalid = [&](std::string_view why) {
    return Status(Code::kInvalidArgument,
                  absl::StrCat("nccl cannot run ", Describe(collective, rank), ": ", why));
  };
  if (HasRoot(collective.kind) && (collective.root < 0 || collective.root >= ranks)) {
    return invalid(absl::StrCat("the team has only ", ranks, " ranks"));
  }
  if (!SizesFit(collective, rank == collective.root, ranks)) {
    return invalid(absl::StrCat("an input of ", collective.input.size, " bytes and an output of ",
                                collective.output.size, " do not suit rank ", rank, " of ", ranks));
  }
  for (const TensorView& view : {collective.input, collective.output}) {
    if (Status status = CheckOnDevice(view, device); !status.ok()) return status;
    if (view.size % element != 0 || (view.size != 0 && Address(view) % element != 0)) {
      return invalid("its memory does not hold whole, aligned elements");
    }
  }
  if (PartlyOverlap(collective.input, collective.output)) {
    return invalid("its input and output overlap");
  }
  return {};
}

std::string Describe(const Collective& collective, int rank) {
  static constexpr std::array kKinds = {"a broadcast",   "an all-reduce",    "a reduce",
                                        "an all-gather", "a reduce-scatter", "an all-to-all"};
  static constexpr std::array kReductions = {"sum", "mean", "min", "max", "product"};
  const Kind kind = collective.kind;
  const bool lacks_input = kind == Kind::kBroadcast && rank != collective.root;
  std::string text =
      absl::StrCat(kKinds.at(static_cast<size_t>(kind)), " of ",
                   (lacks_input ? collective.output : collective.input).size, " bytes");
  if (Reduces(kind)) {
    absl::StrAppend(&text, " (", kReductions.at(static_cast<size_t>(collective.reduction)),
                    " of ONNX type ", collective.element_type, ")");
  }
  if (HasRoot(kind)) absl::StrAppend(&text, " with root ", collective.root);
  return text;
}

Status CheckOnDevice(const TensorView& view, int device) {
  if (view.size == 0 || (view.kind == MemoryKind::kGpu && view.device == device)) return {};
  return {Code::kInvalidArgument,
          absl::StrCat("nccl moves only the memory of the team's GPU, which is ", device)};
}

}  // namespace weft::plugin::nccl
