#include "core/simulation/workloads/random_graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft::simulation {
namespace {

constexpr int kInputs = 2;
// Each at most doubles a value, and 2000 << 12 is below float32's 1 << 24.
constexpr int kMostNodes = 12;

}  // namespace

RandomGraph::RandomGraph(Dice& dice, int stages)
    : columns_(dice.Pick({2, 16, 64})), scale_(RollValues(dice, columns_, 2)) {
  const int count = dice.Between(stages + 1, kMostNodes);
  std::vector<bool> is_read(kInputs + count);
  for (int index = 0; index < count; ++index) {
    const int known = kInputs + index;
    Node node{static_cast<Op>(dice.Below(static_cast<int>(Op::kCount))),
              dice.OneIn(2) ? known - 1 : dice.Below(known), dice.Below(known)};
    if (index == 0) node = {Op::kSub, 0, 1};
    if (node.op > Op::kMax) node.right = node.left;
    is_read[node.left] = is_read[node.right] = true;
    nodes_.push_back(node);
    placement_.pins[absl::StrCat("n", index)] = dice.Below(stages);
  }
  for (int value = kInputs; value < kInputs + count; ++value) {
    if (!is_read[value] || dice.OneIn(8)) outputs_.push_back(value);
  }
}

Model RandomGraph::Build() const {
  constexpr const char* kNames[] = {"Add", "Sub", "Max", "Neg", "Identity", "Mul", "Concat"};
  GraphBuilder builder;
  std::vector<GraphBuilder::Value> values;
  for (const char* name : {"x0", "x1"}) {
    values.push_back(builder.Input(name, DType::kFloat32, {"rows", columns_}));
  }
  const GraphBuilder::Value scale = builder.Constant(Tensor::Of<float>({columns_}, scale_));
  for (const Node& node : nodes_) {
    std::vector<GraphBuilder::Value> inputs = {values[node.left]};
    Attributes attributes;
    if (node.op <= Op::kMax) {
      inputs.push_back(values[node.right]);
    } else if (node.op == Op::kScale) {
      inputs.push_back(scale);
    } else if (node.op == Op::kRotate) {
      inputs = builder.OpWithOutputs(2, "Split", inputs, {{"axis", 1}, {"num_outputs", 2}});
      std::ranges::reverse(inputs);
      attributes = {{"axis", 1}};
    }
    const std::string name = absl::StrCat("n", values.size() - kInputs);
    values.push_back(
        builder.Op(kNames[static_cast<int>(node.op)], inputs, attributes, {.name = name}));
  }
  for (const int value : outputs_) builder.Output(absl::StrCat("y", value), values[value]);
  return builder.Build().value();
}

float RandomGraph::Apply(Op op, const Values& left, const Values& right, int64_t index) const {
  const int64_t column = index % columns_;
  switch (op) {
    case Op::kAdd:
      return left[index] + right[index];
    case Op::kSub:
      return left[index] - right[index];
    case Op::kMax:
      return std::max(left[index], right[index]);
    case Op::kNeg:
      return -left[index];
    case Op::kScale:
      return left[index] * scale_[column];
    case Op::kRotate:
      return left[index - column + ((column + (columns_ / 2)) % columns_)];
    default:
      return left[index];
  }
}

std::vector<Values> RandomGraph::Evaluate(const std::array<Values, 2>& inputs) const {
  std::vector<Values> values(inputs.begin(), inputs.end());
  for (const Node& node : nodes_) {
    Values result(inputs[0].size());
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] = Apply(node.op, values[node.left], values[node.right], i);
    }
    values.push_back(std::move(result));
  }
  std::vector<Values> outputs;
  for (const int value : outputs_) outputs.push_back(std::move(values[value]));
  return outputs;
}

}  // namespace weft::simulation
