// Finds d / sqrt(mean(d^2) + epsilon) * scale + bias, where d = x - mean(x) over the last axis,
// and x / sqrt(mean(x^2) + epsilon) * scale, which is RMSNormalization.

#include <optional>
#include <utility>
#include <vector>

#include "core/graph/rewrite/editor.h"
#include "core/graph/rewrite/passes.h"

namespace weft::rewrite {
namespace {

constexpr std::string_view kOp = "LayerNormalization";
constexpr int kRmsOpset = 23;

// y, if `id` is the mean of y over its last axis, which it keeps. `rank` is that of y, or -1.
std::optional<ValueId> UndoMean(const Editor& editor, ValueId id, int rank) {
  std::optional<std::vector<int64_t>> axes;
  const Node* mean = editor.SoleProducer(id, "ReduceMean", 1);
  if (mean != nullptr) {
    axes = AttributeOf<std::vector<int64_t>>(*mean, "axes", {});
  } else {
    mean = editor.SoleProducer(id, "ReduceMean", 2);
    if (mean == nullptr || !editor.IsWeight(mean->inputs[1])) return std::nullopt;
    const Tensor* list = editor.value(mean->inputs[1]).weight->tensor();
    if (list != nullptr && list->dtype() == DType::kInt64) axes = list->ToVector<int64_t>();
  }
  if (!axes || axes->size() != 1 || AttributeOf<int64_t>(*mean, "keepdims", 1) != 1) {
    return std::nullopt;
  }
  const int64_t axis = axes->front();
  if (axis != -1 && (rank < 1 || axis != rank - 1)) return std::nullopt;
  return mean->inputs[0];
}

bool IsSquareOf(const Editor& editor, ValueId id, ValueId x) {
  if (const Node* product = editor.SoleProducer(id, "Mul", 2)) {
    return product->inputs[0] == x && product->inputs[1] == x;
  }
  return editor.OperandWith(editor.SoleProducer(id, "Pow", 2), 2) == x;
}

// epsilon, if `id` is sqrt(mean(x^2) + epsilon). `rank` is that of x, or -1.
std::optional<float> MatchRootMeanSquare(const Editor& editor, ValueId id, ValueId x, int rank) {
  const Node* root = editor.SoleProducer(id, "Sqrt", 1);
  const Node* add = root != nullptr ? editor.SoleProducer(root->inputs[0], "Add", 2) : nullptr;
  if (add == nullptr) return std::nullopt;
  for (const int side : {0, 1}) {
    const std::optional<float> epsilon = editor.Scalar(add->inputs[1 - side], rank);
    const std::optional<ValueId> square = UndoMean(editor, add->inputs[side], rank);
    if (epsilon && square && IsSquareOf(editor, *square, x)) return epsilon;
  }
  return std::nullopt;
}

// Models cast to float32 round the normalisation, even if they have that type already.
ValueId UndoIdleCast(const Editor& editor, ValueId id) {
  const Node* cast = editor.SoleProducer(id, "Cast", 1);
  return cast != nullptr && editor.IsFloat(id) && editor.IsFloat(cast->inputs[0]) ? cast->inputs[0]
                                                                                  : id;
}

// x and y, if `id` is x / y, or x times the reciprocal of y.
std::optional<std::pair<ValueId, ValueId>> UndoQuotient(const Editor& editor, ValueId id) {
  if (const Node* divide = editor.SoleProducer(id, "Div", 2)) {
    return std::pair(divide->inputs[0], divide->inputs[1]);
  }
  const Node* product = editor.SoleProducer(id, "Mul", 2);
  if (product == nullptr) return std::nullopt;
  for (const int side : {0, 1}) {
    const ValueId x = product->inputs[side];
    const ValueId factor = product->inputs[1 - side];
    if (const Node* reciprocal = editor.SoleProducer(factor, "Reciprocal", 1)) {
      return std::pair(x, reciprocal->inputs[0]);
    }
    const Node* divide = editor.SoleProducer(factor, "Div", 2);
    if (divide != nullptr && editor.Scalar(divide->inputs[0], editor.Rank(x)) == 1.0f) {
      return std::pair(x, divide->inputs[1]);
    }
  }
  return std::nullopt;
}

std::optional<Node> MatchRmsNormalized(const Editor& editor, ValueId id, ValueId scale) {
  id = UndoIdleCast(editor, id);
  const auto quotient = UndoQuotient(editor, id);
  if (!quotient || !editor.IsWeight(scale)) return std::nullopt;
  const auto [x, root] = *quotient;
  // ONNX's operator would not broadcast x to the scale, as Mul does.
  const auto& shape = editor.value(x).shape;
  if (!editor.IsFloat(x) || !shape || shape->empty() ||
      shape->back().size != editor.value(scale).weight->shape[0]) {
    return std::nullopt;
  }
  const std::optional<float> epsilon = MatchRootMeanSquare(editor, root, x, editor.Rank(x));
  if (!epsilon) return std::nullopt;
  return Node{.name = editor.Producer(id)->name,
              .op = "RMSNormalization",
              .opset = kRmsOpset,
              .inputs = {x, scale},
              .attributes = {{"epsilon", *epsilon}}};
}

std::optional<Node> MatchNormalized(const Editor& editor, ValueId id, ValueId scale) {
  const Node* divide = editor.SoleProducer(id, "Div", 2);
  if (divide == nullptr) return std::nullopt;
  const ValueId centred = divide->inputs[0];
  const Node* subtract = editor.Producer(centred, "Sub", 2);
  if (subtract == nullptr) return std::nullopt;
  const ValueId x = subtract->inputs[0];
  const int rank = editor.Rank(x);
  if (!editor.IsFloat(x) || UndoMean(editor, subtract->inputs[1], rank) != x) return std::nullopt;
  const std::optional<float> epsilon =
      MatchRootMeanSquare(editor, divide->inputs[1], centred, rank);
  if (!epsilon) return std::nullopt;
  return FusedNode(kOp, *divide, {x, scale}, {{"epsilon", *epsilon}});
}

void Fuse(Editor& editor, Node& node) {
  const bool is_scaling = editor.Matches(node, "Mul", 2);
  if (!is_scaling && !editor.Matches(node, "Add", 2)) return;
  for (const int side : {0, 1}) {
    const ValueId id = node.inputs[side];
    const ValueId parameter = node.inputs[1 - side];
    if (!editor.IsFloat(parameter) || editor.Rank(parameter) != 1) continue;
    std::optional<Node> fused;
    if (is_scaling) {
      fused = MatchNormalized(editor, id, parameter);
      if (!fused) fused = MatchRmsNormalized(editor, id, parameter);
    } else if (const Node* norm = editor.Producer(id); norm != nullptr && editor.Uses(id) == 1 &&
                                                       norm->Is(kOp, kInternalDomain) &&
                                                       norm->inputs.size() == 2) {
      fused = *norm;
      fused->inputs.push_back(parameter);
    }
    if (fused && editor.Replace(node, *std::move(fused))) return;
  }
}

}  // namespace

void FuseLayerNorm(Graph& graph, const KernelCatalog& kernels) {
  Editor::Walk(graph, kernels, Fuse);
}

}  // namespace weft::rewrite
