// Keeps quantised weights from becoming floats, at load or in a step.

#include <optional>
#include <utility>
#include <vector>

#include "core/graph/rewrite/editor.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/graph/rewrite/passes.h"

namespace weft::rewrite {
namespace {

// A sum of this many products of bytes fits in 32 bits.
constexpr int64_t kDeepestSum = 1 << 15;

// A convolution with fewer filters in a group would leave most of the integer product's lanes idle.
// Its weights are small, so each step dequantises them.
constexpr int64_t kFewestFilters = 8;

constexpr size_t kInputsWithBias = 7;

// The inputs of a DequantizeLinear.
struct Quantized {
  ValueId levels;
  ValueId scale;
  ValueId zero_point;
  int64_t axis;
};

// Null unless it is a weight. It lasts as Editor::value's result does.
const Shape* WeightShape(const Editor& editor, ValueId id) {
  return id != kNoValue && editor.IsWeight(id) ? &editor.value(id).weight->shape : nullptr;
}

bool IsList(const Editor& editor, ValueId id, int64_t length) {
  const Shape* shape = WeightShape(editor, id);
  return shape != nullptr && *shape == Shape{length};
}

bool IsSingle(const Editor& editor, ValueId id) {
  if (id == kNoValue || editor.Rank(id) == 0 || IsList(editor, id, 1)) return true;
  const Node* node = editor.Producer(id);
  return node != nullptr && node->Is("DynamicQuantizeLinear") && node->outputs[0] != id;
}

// Nothing unless `id` is made from bytes, in float32 and not in blocks.
std::optional<Quantized> SourceOf(const Editor& editor, ValueId id) {
  const Node* node = editor.Producer(id, "DequantizeLinear", 3);
  if (node == nullptr) node = editor.Producer(id, "DequantizeLinear", 2);
  if (node == nullptr || !editor.IsFloat(id) || !editor.IsFloat(node->inputs[1])) {
    return std::nullopt;
  }
  const DType dtype = editor.value(node->inputs[0]).dtype;
  const std::optional<int64_t> axis = AttributeOf<int64_t>(*node, "axis", 1);
  if ((dtype != DType::kInt8 && dtype != DType::kUint8) || !axis ||
      AttributeOf<int64_t>(*node, "block_size", 0) != 0) {
    return std::nullopt;
  }
  return Quantized{node->inputs[0], node->inputs[1], InputOf(*node, 2), *axis};
}

bool IsPerTensor(const Editor& editor, const Quantized& x) {
  return IsSingle(editor, x.scale) && IsSingle(editor, x.zero_point);
}

// Fuses a product or a convolution of two dequantised operands, of which the second is a weight
// whose axis `outputs` has the result's columns or channels.
void FuseDequantized(Editor& editor, Node& node, const char* op, int outputs,
                     Attributes attributes) {
  const std::optional<Quantized> a = SourceOf(editor, node.inputs[0]);
  const std::optional<Quantized> b = SourceOf(editor, node.inputs[1]);
  if (!a || !b || !editor.IsWeight(b->levels) || !IsPerTensor(editor, *a)) return;
  const Shape& shape = *WeightShape(editor, b->levels);
  const int64_t rank = std::ssize(shape);
  const bool is_conv = node.Is("Conv");
  if ((is_conv ? rank < 3 : rank != 2) || NumElements(shape) == 0) return;
  const int64_t count = shape[outputs];
  const bool per_output = (b->axis == outputs || b->axis == outputs - rank) &&
                          IsList(editor, b->scale, count) &&
                          (b->zero_point == kNoValue || IsList(editor, b->zero_point, count));
  const ValueId bias = InputOf(node, 2);
  const std::optional<int64_t> groups = AttributeOf<int64_t>(node, "group", 1);
  if ((!per_output && !IsPerTensor(editor, *b)) || NumElements(shape) / count > kDeepestSum ||
      (bias != kNoValue && !IsList(editor, bias, count)) || !groups ||
      (*groups != 1 && *groups > count / kFewestFilters)) {
    return;
  }
  editor.Replace(node, FusedNode(op, node,
                                 {a->levels, b->levels, a->scale, b->scale, a->zero_point,
                                  b->zero_point, bias},
                                 std::move(attributes)));
}

void FuseGemm(Editor& editor, Node& node) {
  const std::optional<int64_t> transposed = AttributeOf<int64_t>(node, "transB", 0);
  if (transposed && editor.Rank(node.inputs[0]) == 2 &&
      AttributeOf<int64_t>(node, "transA", 0) == 0 && AttributeOf(node, "alpha", 1.0f) == 1.0f &&
      AttributeOf(node, "beta", 1.0f) == 1.0f) {
    FuseDequantized(editor, node, fused::kQuantizedMatMul, *transposed != 0 ? 0 : 1,
                    {{"transB", *transposed}});
  }
}

// Cast(MatMulInteger) * (a_scale * b_scale), as dynamic quantisation writes a product.
void FuseScaling(Editor& editor, Node& node) {
  for (const int side : {0, 1}) {
    const Node* cast = editor.SoleProducer(node.inputs[side], "Cast", 1);
    const Node* scales = editor.Producer(node.inputs[1 - side], "Mul", 2);
    if (cast == nullptr || scales == nullptr || !editor.IsFloat(node.inputs[side])) continue;
    const Node* product = editor.SoleProducer(cast->inputs[0], "MatMulInteger", 4);
    if (product == nullptr) continue;
    const std::vector<ValueId>& in = product->inputs;
    const Shape* b = WeightShape(editor, in[1]);
    ValueId a_scale = scales->inputs[0];
    ValueId b_scale = scales->inputs[1];
    if (editor.IsWeight(a_scale)) std::swap(a_scale, b_scale);
    if (b == nullptr || b->size() != 2 || !IsSingle(editor, a_scale) ||
        (!IsSingle(editor, b_scale) && !IsList(editor, b_scale, b->back()))) {
      continue;
    }
    editor.Replace(node, FusedNode(fused::kQuantizedMatMul, *product,
                                   {in[0], in[1], a_scale, b_scale, in[2], in[3], kNoValue}));
    return;
  }
}

void FuseBias(Editor& editor, Node& node) {
  for (const int side : {0, 1}) {
    const Node* product = editor.Producer(node.inputs[side]);
    if (product == nullptr || !product->Is(fused::kQuantizedMatMul, kInternalDomain) ||
        editor.Uses(node.inputs[side]) != 1 || product->inputs.size() != kInputsWithBias ||
        product->inputs.back() != kNoValue) {
      continue;
    }
    const bool transposed = AttributeOf<int64_t>(*product, "transB", 0) != 0;
    const Shape* b = WeightShape(editor, product->inputs[1]);
    if (b == nullptr || b->size() != 2 ||
        !IsList(editor, node.inputs[1 - side], (*b)[transposed ? 0 : 1]))
      continue;
    Node biased = *product;
    biased.inputs.back() = node.inputs[1 - side];
    editor.Replace(node, std::move(biased));
    return;
  }
}

// Dequantises the rows that are picked from a table, in place of the whole table.
void GatherFirst(Editor& editor, Node& node) {
  const std::optional<Quantized> table = SourceOf(editor, node.inputs[0]);
  if (!table || !editor.IsWeight(table->levels) || !IsPerTensor(editor, *table)) return;
  Node dequantize = *editor.Producer(node.inputs[0]);
  Value picked = editor.value(node.outputs[0]);
  picked.name += ":quantized";
  picked.dtype = editor.value(table->levels).dtype;
  dequantize.inputs[0] = editor.AddValue(std::move(picked));
  Node gather = node;
  gather.inputs[0] = table->levels;
  gather.outputs = {dequantize.inputs[0]};
  editor.Insert(std::move(gather));
  editor.Replace(node, std::move(dequantize));
}

}  // namespace

void FuseQuantized(Graph& graph, const KernelCatalog& kernels) {
  Editor::Walk(graph, kernels, [](Editor& editor, Node& node) {
    if (editor.Matches(node, "MatMul", 2)) {
      FuseDequantized(editor, node, fused::kQuantizedMatMul, 1, {});
    } else if (editor.Matches(node, "Gemm", 2) || editor.Matches(node, "Gemm", 3)) {
      FuseGemm(editor, node);
    } else if (editor.Matches(node, "Conv", 2) || editor.Matches(node, "Conv", 3)) {
      FuseDequantized(editor, node, fused::kQuantizedConv, 0, node.attributes);
    } else if (editor.Matches(node, "Mul", 2)) {
      FuseScaling(editor, node);
    } else if (editor.Matches(node, "Add", 2)) {
      FuseBias(editor, node);
    } else if (editor.Matches(node, "Gather", 2)) {
      GatherFirst(editor, node);
    }
  });
}

}  // namespace weft::rewrite
