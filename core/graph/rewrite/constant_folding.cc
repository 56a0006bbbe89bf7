#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "core/graph/rewrite/editor.h"
#include "core/graph/rewrite/passes.h"

namespace weft::rewrite {
namespace {

// How many bytes folding may add to the weights, for one node and for all. Placement counted the
// weights as they came, and a mask or a table that is cheap to make is not worth holding.
constexpr double kGrowthOfNode = 1 << 20;
constexpr double kGrowthOfGraph = 16 << 20;

double Magnitude(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::kFloat32:
      return std::abs(tensor.data<float>()[index]);
    case DType::kFloat64:
      return std::abs(tensor.data<double>()[index]);
    case DType::kInt32:
      return std::abs(static_cast<double>(tensor.data<int32_t>()[index]));
    case DType::kInt64:
      return std::abs(static_cast<double>(tensor.data<int64_t>()[index]));
    default:
      return std::numeric_limits<double>::infinity();
  }
}

// The elements that the node makes, or a rough bound where inference left the shape open. It keeps
// a few bytes of model from making the load allocate gigabytes, only to throw them away.
double EstimateElements(const Editor& editor, const Node& node, std::span<const Tensor> inputs) {
  double count = 1;
  if (const auto& shape = editor.value(node.outputs[0]).shape;
      shape && std::ranges::all_of(*shape, &Dim::is_fixed)) {
    for (const Dim& dim : *shape) count *= static_cast<double>(dim.size);
    return count;
  }
  if (node.Is("Range") && inputs.size() == 3 &&
      std::ranges::all_of(inputs, [](const Tensor& t) { return t.size() == 1; })) {
    return (Magnitude(inputs[0], 0) + Magnitude(inputs[1], 0)) / Magnitude(inputs[2], 0);
  }
  const bool takes_sizes = node.Is("Expand") || node.Is("Tile") || node.Is("Pad") ||
                           node.Is("Resize") || node.Is("OneHot");
  double sum = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    sum += static_cast<double>(input.size());
    if (node.Is("ConstantOfShape") || (takes_sizes && i > 0)) {
      for (int64_t j = 0; j < input.size(); ++j) count *= std::max(1.0, Magnitude(input, j));
    } else if (input) {
      count *= static_cast<double>(input.size());  // At worst, each broadcasts against the others.
    }
  }
  return node.Is("Concat") || node.Is("Reshape") || node.Is("Slice") ? sum : count;
}

// Whether the node would turn a quantised weight into larger floats. An int32 bias is no smaller.
bool Dequantizes(const Editor& editor, const Node& node) {
  if (!node.Is("DequantizeLinear") || InputOf(node, 0) == kNoValue) return false;
  const Weight& levels = *editor.value(node.inputs[0]).weight;
  return SizeOf(levels.dtype) < sizeof(float) && levels.byte_size() > Weight::kSmallBytes;
}

class Folder {
 public:
  explicit Folder(const Graph& graph) : folded_uses_(graph.values.size()) {}

  void Visit(Editor& editor, const Node& node) {
    if (!node.subgraphs.empty()) return;  // A body may take any time, and any memory.
    const auto is_known = [&](ValueId id) { return id == kNoValue || editor.IsWeight(id); };
    if (node.outputs.empty() || node.outputs[0] == kNoValue ||
        !std::ranges::all_of(node.inputs, is_known) || !editor.kernels().is_pure(node)) {
      return;
    }
    if (Dequantizes(editor, node)) return;
    std::vector<Tensor> inputs;
    double freed = 0;
    for (const ValueId id : node.inputs) {
      inputs.emplace_back();
      if (id == kNoValue) continue;
      absl::StatusOr<Tensor> input = editor.value(id).weight->Load();
      if (!input.ok()) return;
      inputs.back() = *std::move(input);
      if (folded_uses_[id] + 1 == editor.Uses(id)) {
        freed += static_cast<double>(inputs.back().byte_size());
      }
    }
    const double allowed = freed + std::min(kGrowthOfNode, kGrowthOfGraph - growth_);
    // Written so that an estimate of NaN is refused too.
    if (!(EstimateElements(editor, node, inputs) <= allowed)) return;

    absl::StatusOr<std::vector<Tensor>> outputs = editor.kernels().evaluate(node, inputs);
    if (!outputs.ok() || outputs->size() != node.outputs.size()) return;
    double added = 0;
    for (Tensor& output : *outputs) {
      added += static_cast<double>(output.byte_size());
      if (added > allowed || !Detach(output)) return;
    }
    growth_ += std::max(0.0, added - freed);
    Commit(editor, node, *outputs);
  }

 private:
  // Copies a view that would keep a much larger block alive.
  static bool Detach(Tensor& tensor) {
    if (!tensor || tensor.storage()->size() <= (2 * tensor.byte_size()) + Weight::kSmallBytes) {
      return true;
    }
    absl::StatusOr<Tensor> copy = tensor.Clone();
    if (!copy.ok()) return false;
    tensor = *std::move(copy);
    return true;
  }

  void Commit(Editor& editor, const Node& node, std::span<Tensor> outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      Value& value = editor.value(node.outputs[i]);
      value.dtype = outputs[i].dtype();
      value.shape.emplace(outputs[i].shape().begin(), outputs[i].shape().end());
      value.weight = Weight::Of(std::move(outputs[i]));
    }
    // At once, so that a chain of steps on a large weight holds two copies at most.
    for (const ValueId id : node.inputs) {
      if (id != kNoValue && ++folded_uses_[id] == editor.Uses(id)) editor.value(id).weight.reset();
    }
    editor.Drop();
  }

  std::vector<int> folded_uses_;
  double growth_ = 0;
};

}  // namespace

void FoldConstants(Graph& graph, const KernelCatalog& kernels) {
  Folder folder(graph);
  Editor::Walk(graph, kernels, [&](Editor& editor, Node& node) { folder.Visit(editor, node); });
}

}  // namespace weft::rewrite
