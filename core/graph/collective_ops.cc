#include "core/graph/collective_ops.h"

#include <algorithm>
#include <climits>
#include <string>

#include "absl/strings/str_join.h"
#include "core/base/status.h"

namespace weft {
namespace {

using Kind = CollectiveOp::Kind;

// In the order of Reduction.
constexpr std::array<std::string_view, 5> kReductions = {"sum", "mean", "min", "max", "product"};

bool Reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
}

bool HasRoot(Kind kind) { return kind == Kind::kBroadcast || kind == Kind::kReduce; }

absl::Status CheckArity(const Node& node, Kind kind) {
  if (kind == Kind::kBarrier && node.inputs.empty() && node.outputs.empty()) {
    return absl::OkStatus();
  }
  const auto is_one = [](const std::vector<ValueId>& ids) {
    return ids.size() == 1 && ids[0] != kNoValue;
  };
  if (is_one(node.inputs) && is_one(node.outputs)) return absl::OkStatus();
  return InvalidArgument("it must have one input and one output",
                         kind == Kind::kBarrier ? ", or neither" : "");
}

}  // namespace

absl::StatusOr<CollectiveOp> CollectiveOp::Read(Kind kind, const Attributes& attributes) {
  for (const auto& [name, value] : attributes) {
    const bool known = (name == "reduction" && Reduces(kind)) || (name == "root" && HasRoot(kind));
    // ONNX leaves names that start with two underscores to tools.
    if (!known && !name.starts_with("__")) {
      return InvalidArgument("the operator has no attribute \"", name, "\"");
    }
  }
  WEFT_ASSIGN_OR_RETURN(const int64_t root, attributes.Get<int64_t>("root", 0));
  if (root < 0 || root > INT_MAX) {
    return InvalidArgument("attribute \"root\" is ", root, ", which is not a rank");
  }
  WEFT_ASSIGN_OR_RETURN(const std::string name, attributes.Get<std::string>("reduction", "sum"));
  const auto reduction = std::ranges::find(kReductions, name);
  if (reduction == kReductions.end()) {
    return InvalidArgument("attribute \"reduction\" is \"", name, "\", but must be one of ",
                           absl::StrJoin(kReductions, ", "));
  }
  return CollectiveOp{kind, static_cast<Reduction>(reduction - kReductions.begin()),
                      static_cast<int>(root)};
}

std::optional<Kind> CollectiveKindOf(const Node& node) {
  if (node.domain != kCollectiveDomain || node.opset != 1) return std::nullopt;
  const auto name = std::ranges::find(CollectiveOp::kNames, node.op);
  if (name == CollectiveOp::kNames.end()) return std::nullopt;
  return static_cast<Kind>(name - CollectiveOp::kNames.begin());
}

absl::StatusOr<std::optional<std::vector<Dim>>> InferCollectiveShape(const Node& node,
                                                                     const ValueInfo& input) {
  const std::optional<Kind> kind = CollectiveKindOf(node);
  if (!kind) return InvalidArgument("it is not a collective");
  WEFT_RETURN_IF_ERROR(CheckArity(node, *kind));
  WEFT_RETURN_IF_ERROR(CollectiveOp::Read(*kind, node.attributes).status());
  std::optional<std::vector<Dim>> shape = input.shape;
  if (!shape) return shape;
  if (shape->empty() && (kind == Kind::kReduceScatter || kind == Kind::kAllToAll)) {
    return InvalidArgument("it shares out its input's rows, but a scalar has none");
  }
  // The number of ranks is not known until the model is loaded.
  if (kind == Kind::kReduceScatter) shape->front() = Dim();
  if (kind == Kind::kAllGather) {
    if (shape->size() >= kMaxRank) return InvalidArgument("its input has too many dimensions");
    shape->insert(shape->begin(), Dim());
  }
  return shape;
}

}  // namespace weft
