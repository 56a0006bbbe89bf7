#include "core/graph/placement/cost_model.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/match.h"

namespace weft::placement {
namespace {

// Round figures for a core that does 50 GFLOP/s, with memory at 12 GB/s and a link at 1 GB/s.
constexpr double kPerMemoryByte = 4;
constexpr double kPerLinkByte = 50;
constexpr double kPerNode = 1000;
constexpr double kPerTensorSent = 10000;

bool IsAny(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::ranges::find(ops, node.op) != ops.end();
}

ValueId At(const std::vector<ValueId>& ids, size_t index) {
  return index < ids.size() ? ids[index] : kNoValue;
}

// The size of an axis, counted from the back if negative; 1 if there is no such axis.
double Extent(const Sizes& sizes, ValueId id, int64_t axis) {
  if (id == kNoValue) return 1;
  const Shape& shape = sizes.shapes[id];
  if (axis < 0) axis += std::ssize(shape);
  return axis >= 0 && axis < std::ssize(shape) ? std::max(static_cast<double>(shape[axis]), 1.0)
                                               : 1;
}

double Operations(const Node& node, const Sizes& sizes) {
  const ValueId first = At(node.inputs, 0);
  const ValueId second = At(node.inputs, 1);
  const double results = sizes.elements(At(node.outputs, 0));
  // The quantised and the vendors' products too.
  if (absl::StrContains(node.op, "MatMul")) {
    const bool transposed = node.attributes.Get<int64_t>("transA", 0).value_or(0) != 0;
    return 2 * results * Extent(sizes, first, transposed ? -2 : -1);
  }
  if (IsAny(node, {"LSTM", "GRU", "RNN"})) {
    const double positions = sizes.elements(first) / Extent(sizes, first, -1);
    return 2 * positions * (sizes.elements(second) + sizes.elements(At(node.inputs, 2)));
  }
  if (node.Is("Gemm")) {
    const bool transposed = node.attributes.Get<int64_t>("transA", 0).value_or(0) != 0;
    return 2 * results * Extent(sizes, first, transposed ? 0 : 1);
  }
  if (IsAny(node, {"Conv", "ConvInteger", "ConvTranspose", "QLinearConv"})) {
    const ValueId filter = node.Is("QLinearConv") ? At(node.inputs, 3) : second;
    const double taps = sizes.elements(filter) / Extent(sizes, filter, 0);
    return 2 * taps * (node.Is("ConvTranspose") ? sizes.elements(first) : results);
  }
  if (const auto* window = node.attributes.Find<std::vector<int64_t>>("kernel_shape")) {
    double taps = 1;
    for (const int64_t size : *window)
      taps = std::clamp(taps * static_cast<double>(size), 1.0, 1e9);
    return results * taps;
  }
  if (IsAny(node, {"Softmax", "LogSoftmax", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Pow"}) ||
      node.op.ends_with("Gelu") || node.op.ends_with("LayerNormalization") ||
      node.Is("RMSNormalization")) {
    return 16 * results;
  }
  return results;
}

}  // namespace

double CpuCostModel::NodeCost(const Node& node, const Sizes& sizes) const {
  // These touch no element.
  if (IsAny(node, {"Shape", "Size", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})) {
    return kPerNode;
  }
  double written = 0;
  for (const ValueId id : node.outputs) written += static_cast<double>(sizes.bytes(id));
  double read = 0;
  for (const ValueId id : node.inputs) read += static_cast<double>(sizes.bytes(id));
  // These read only what they pick.
  if (IsAny(node, {"Gather", "GatherElements", "GatherND", "Slice"})) read = written;
  return kPerNode + Operations(node, sizes) + (kPerMemoryByte * (read + written));
}

double CpuCostModel::TransferCost(uint64_t tensors, uint64_t bytes) const {
  return (kPerTensorSent * static_cast<double>(tensors)) +
         (kPerLinkByte * static_cast<double>(bytes));
}

}  // namespace weft::placement
