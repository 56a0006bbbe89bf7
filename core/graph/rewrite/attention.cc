// Finds MatMul(Softmax(MatMul(q, k) + mask), v), with the scalings and transpositions round it, and
// the Where(IsNaN(p), 0, p) by which PyTorch guards rows that are masked throughout.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "core/graph/rewrite/editor.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/graph/rewrite/passes.h"

namespace weft::rewrite {
namespace {

using Permutation = std::vector<int64_t>;

// Returns y, and multiplies `scale` by c, if `id` is y * c or y / (1 / c). Otherwise returns `id`.
ValueId UndoScaling(const Editor& editor, ValueId id, float& scale) {
  const Node* node = editor.SoleProducer(id, "Mul", 2);
  if (node == nullptr) node = editor.SoleProducer(id, "Div", 2);
  if (node == nullptr) return id;
  const bool divides = node->op == "Div";
  for (const int side : {0, 1}) {
    const ValueId operand = node->inputs[side];
    const std::optional<float> c = editor.Scalar(node->inputs[1 - side], editor.Rank(operand));
    if (!c || (divides && side == 1)) continue;
    const float combined = divides ? scale / *c : scale * *c;
    if (!std::isnormal(combined)) continue;
    scale = combined;
    return operand;
  }
  return id;
}

// The permutation of a Transpose that leaves the last axis among the last `places`.
const Permutation* PermutationOf(const Node* transpose, int places) {
  const auto* order = transpose ? transpose->attributes.Find<Permutation>("perm") : nullptr;
  if (order == nullptr || order->size() < 2 || order->size() > kMaxRank) return nullptr;
  for (int64_t axis = 0; axis < std::ssize(*order); ++axis) {
    if (std::ranges::count(*order, axis) != 1) return nullptr;
  }
  return std::count(order->end() - places, order->end(), std::ssize(*order) - 1) ? order : nullptr;
}

// p, if `id` is Where(IsNaN(p), 0, p) and nothing else reads p.
std::optional<ValueId> UndoGuard(const Editor& editor, ValueId id) {
  const Node* where = editor.SoleProducer(id, "Where", 3);
  if (where == nullptr) return std::nullopt;
  const ValueId p = where->inputs[2];
  const Node* test = editor.SoleProducer(where->inputs[0], "IsNaN", 1);
  if (test == nullptr || test->inputs[0] != p || editor.Uses(p) != 2 ||
      editor.Scalar(where->inputs[1], /*rank=*/1) != 0.0f) {
    return std::nullopt;
  }
  return p;
}

struct Scores {
  const Node* product = nullptr;
  float scale = 1;
  ValueId mask = kNoValue;
  bool transposes_keys = false;
};

// ONNX Runtime's optimiser has moved the scale, and perhaps the keys' transposition, into it.
void MatchVendorProduct(const Editor& editor, ValueId id, Scores& scores) {
  const Node* node = editor.Producer(id);
  if (node == nullptr || !node->Is("FusedMatMul", "com.microsoft") || editor.Uses(id) != 1 ||
      node->inputs.size() != 2 || std::ranges::count(node->inputs, kNoValue) > 0 ||
      !editor.kernels().is_pure(*node)) {
    return;
  }
  for (const char* flag : {"transA", "transBatchA", "transBatchB"}) {
    if (AttributeOf<int64_t>(*node, flag, 0) != 0) return;
  }
  const std::optional<int64_t> transposes = AttributeOf<int64_t>(*node, "transB", 0);
  const float scale = scores.scale * AttributeOf<float>(*node, "alpha", 1).value_or(0);
  const int rank = editor.Rank(node->inputs[1]);
  if (!transposes || !std::isnormal(scale)) return;
  if (*transposes != 0 && (rank < 2 || std::cmp_greater(rank, kMaxRank))) return;
  scores = {node, scale, scores.mask, *transposes != 0};
}

// Makes `attention` swap the last two axes of its keys, after any permutation that it has for them.
void TransposeKeys(Node& attention, int rank) {
  Permutation order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (const auto* first = attention.attributes.Find<Permutation>(fused::kOperandPermutations[1])) {
    order = *first;
  }
  std::iter_swap(order.end() - 2, order.end() - 1);
  attention.attributes.Set(fused::kOperandPermutations[1], std::move(order));
}

Scores MatchScores(const Editor& editor, ValueId id) {
  const auto unmasked = [&](ValueId scaled, ValueId mask) {
    Scores scores{.mask = mask};
    const ValueId product = UndoScaling(editor, scaled, scores.scale);
    scores.product = editor.SoleProducer(product, "MatMul", 2);
    if (scores.product == nullptr) MatchVendorProduct(editor, product, scores);
    return scores;
  };
  const Node* add = editor.SoleProducer(id, "Add", 2);
  if (add == nullptr) return unmasked(id, kNoValue);
  const Scores scores = unmasked(add->inputs[0], add->inputs[1]);
  return scores.product != nullptr ? scores : unmasked(add->inputs[1], add->inputs[0]);
}

void FuseProducts(Editor& editor, Node& node) {
  const std::optional<ValueId> guarded = UndoGuard(editor, node.inputs[0]);
  const Node* softmax = guarded ? editor.Producer(*guarded, "Softmax", 1)
                                : editor.SoleProducer(node.inputs[0], "Softmax", 1);
  if (softmax == nullptr || !editor.IsFloat(softmax->inputs[0])) return;
  const std::optional<int64_t> axis =
      AttributeOf<int64_t>(*softmax, "axis", softmax->opset < 13 ? 1 : -1);
  const int rank = editor.Rank(softmax->inputs[0]);
  // The kernel takes any axis, but is fast only for the last.
  if (!axis || (*axis != -1 && rank >= 0 && *axis != rank - 1)) return;
  Scores scores = MatchScores(editor, softmax->inputs[0]);
  if (scores.product == nullptr) return;

  Node attention =
      FusedNode(fused::kAttention, *scores.product,
                {scores.product->inputs[0], scores.product->inputs[1], node.inputs[1]});
  // A product with a weight is better off packed.
  if (editor.IsWeight(attention.inputs[1]) || editor.IsWeight(attention.inputs[2])) return;
  for (const int i : {0, 1, 2}) {
    ValueId& operand = attention.inputs[i];
    const bool before_softmax = i < 2;
    if (before_softmax) operand = UndoScaling(editor, operand, scores.scale);
    const Node* transpose = editor.Producer(operand, "Transpose", 1);
    if (const Permutation* order = PermutationOf(transpose, 2)) {
      attention.attributes.Set(fused::kOperandPermutations[i], *order);
      operand = transpose->inputs[0];
      if (before_softmax) operand = UndoScaling(editor, operand, scores.scale);
    }
  }
  if (scores.transposes_keys) TransposeKeys(attention, editor.Rank(scores.product->inputs[1]));
  if (scores.mask != kNoValue) attention.inputs.push_back(scores.mask);
  attention.attributes.Set(fused::kScale, scores.scale);
  attention.attributes.Set("axis", *axis);
  attention.attributes.Set(fused::kSoftmaxOpset, int64_t{softmax->opset});
  attention.attributes.Set(fused::kZeroNans, int64_t{guarded.has_value()});
  editor.Replace(node, std::move(attention));
}

void FuseResultTranspose(Editor& editor, Node& node) {
  const Node* producer = editor.Producer(node.inputs[0]);
  const Permutation* order = PermutationOf(&node, 1);
  if (producer == nullptr || !producer->Is(fused::kAttention, kInternalDomain) ||
      order == nullptr || editor.Uses(node.inputs[0]) != 1 ||
      producer->attributes.Has(fused::kResultPermutation)) {
    return;
  }
  Node attention = *producer;
  attention.attributes.Set(fused::kResultPermutation, *order);
  editor.Replace(node, std::move(attention));
}

}  // namespace

void FuseAttention(Graph& graph, const KernelCatalog& kernels) {
  Editor::Walk(graph, kernels, [](Editor& editor, Node& node) {
    if (editor.Matches(node, "MatMul", 2)) {
      FuseProducts(editor, node);
    } else if (editor.Matches(node, "Transpose", 1)) {
      FuseResultTranspose(editor, node);
    }
  });
}

}  // namespace weft::rewrite
