#include "core/kernels/gradients/rule_cases.h"

#include <algorithm>
#include <climits>
#include <random>
#include <utility>

#include "absl/base/no_destructor.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

using V = std::vector<int64_t>;

class Table {
 public:
  Table() {
    Functions();
    Arithmetic();
    Products();
    Reductions();
    Layouts();
    Selections();
    Windows();
    Normalizations();
  }

  std::vector<RuleCase> cases;

 private:
  // Evenly spaced values in a random order, so that none tie, and none is 0 or on a bound.
  Tensor F(const Shape& shape, float low = -1, float high = 1) {
    const int64_t count = NumElements(shape);
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = low + ((high - low) * (static_cast<float>(i) + 0.3f) / static_cast<float>(count));
    }
    std::ranges::shuffle(values, random_);
    return Tensor::Of<float>(shape, values);
  }

  Tensor Positive(const Shape& shape) { return F(shape, 0.5f, 2); }

  void Add(std::string op, std::vector<Tensor> inputs, Attributes attributes = {}, int opset = 24,
           int outputs = 1) {
    cases.push_back({std::move(op), std::move(inputs), std::move(attributes), opset, outputs});
  }

  void Functions() {
    for (const char* op :
         {"Abs",  "Celu",     "Cos",         "Dropout",   "Elu",      "Erf",
          "Exp",  "Gelu",     "HardSigmoid", "HardSwish", "Identity", "LeakyRelu",
          "Mish", "Neg",      "Relu",        "Selu",      "Shrink",   "Sigmoid",
          "Sin",  "Softplus", "Softsign",    "Swish",     "Tanh",     "ThresholdedRelu"}) {
      for (const Shape& shape : {Shape{3, 4}, {0, 2}}) Add(op, {F(shape, -4, 4)});
    }
    for (const char* op : {"Log", "Reciprocal", "Sqrt"}) Add(op, {Positive({2, 3})});
    for (const char* op : {"Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish"}) {
      for (const float alpha : {0.4f, -0.7f}) {
        if (alpha > 0 || op != std::string("Celu")) Add(op, {F({8}, -2, 2)}, {{"alpha", alpha}});
      }
    }
    Add("ThresholdedRelu", {F({8})}, {{"alpha", -0.5f}});
    Add("Shrink", {F({8})}, {{"lambd", 0.25f}, {"bias", 0.1f}});
    Add("Gelu", {F({37}, -6, 6)}, {{"approximate", "tanh"}});
    Add("Dropout", {F({3}), Tensor::Scalar(0.5f), Tensor::Scalar(false)});
    Add("PRelu", {F({2, 3, 2}), F({3, 1})});
    Add("Cast", {F({4})}, {{"to", 11}});
    Add("Cast", {F({4})}, {{"to", 1}}, 9);
    Add("CastLike", {F({4}), Tensor::Scalar(1.0)});
    const Tensor low = Tensor::Scalar(-0.4f);
    const Tensor high = Tensor::Scalar(0.5f);
    Add("Clip", {F({8}), low, high});
    Add("Clip", {F({8}), high, low});
    Add("Clip", {F({8}), {}, high});
    Add("Clip", {F({8}), low});
    Add("Clip", {F({8})}, {{"min", -0.4f}, {"max", 0.5f}}, 9);
  }

  void Arithmetic() {
    const std::pair<Shape, Shape> pairs[] = {
        {{2, 3}, {2, 3}}, {{2, 3}, {3}},          {{}, {2, 2}},     {{3, 1}, {1, 4}},
        {{1, 1}, {3}},    {{1, 3, 1}, {2, 3, 2}}, {{0, 3}, {1, 3}}, {{2, 1, 2, 1}, {2, 2, 3, 2, 2}},
    };
    for (const auto& [a, b] : pairs) {
      for (const char* op : {"Add", "Mul", "Sub"}) Add(op, {F(a), F(b)});
      for (const char* op : {"Div", "Pow"}) Add(op, {Positive(a), Positive(b)});
    }
    Add("Add", {F({2, 3}), F({3})}, {}, 9);
    for (const float n : {0.0f, 1.0f, 2.0f, 3.0f, -0.5f}) {
      Add("Pow", {Positive({4}), Tensor::Scalar(n)});
    }
    Add("Pow", {F({2, 3}), List({0, 2, 3})});
    for (const char* op : {"Max", "Mean", "Min", "Sum"}) {
      Add(op, {F({3})});
      Add(op, {F({2, 3}), F({3}), F({2, 1})});
    }
    Add("Where", {Bools({2, 1}, {true, false}), F({3}), F({})});
    Add("Where", {Bools({3}, {true, false, true}), F({2, 3}), F({2, 3})});
  }

  void Products() {
    for (const int ta : {0, 1}) {
      for (const int tb : {0, 1}) {
        Add("Gemm", {F(ta ? Shape{3, 2} : Shape{2, 3}), F(tb ? Shape{4, 3} : Shape{3, 4}), F({4})},
            {{"transA", ta}, {"transB", tb}, {"alpha", 0.5f}, {"beta", 2.0f}});
      }
    }
    for (const Shape& c : {Shape{}, {1}, {2, 1}, {1, 4}, {2, 4}}) {
      Add("Gemm", {F({2, 3}), F({3, 4}), F(c)}, {}, 9);
    }
    Add("Gemm", {F({2, 3}), F({3, 4})});
    Add("Gemm", {F({0, 3}), F({4, 3}), F({4})}, {{"transB", 1}});
    const std::pair<Shape, Shape> pairs[] = {
        {{3}, {3}},          {{3}, {3, 2}},          {{2, 3}, {3}},
        {{2, 3}, {3, 4}},    {{2, 2, 3}, {3, 4}},    {{2, 3}, {2, 3, 4}},
        {{3}, {2, 3, 4}},    {{2, 2, 3}, {3}},       {{2, 2, 3}, {2, 3, 1}},
        {{0, 2, 3}, {3, 4}}, {{2, 2, 0}, {2, 0, 3}}, {{2, 1, 2, 3}, {3, 3, 2}},
    };
    for (const auto& [a, b] : pairs) Add("MatMul", {F(a), F(b)});
  }

  void Reductions() {
    for (const std::string op :
         {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
          "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"}) {
      const auto x = [&] { return op == "ReduceLogSum" ? Positive({2, 3, 2}) : F({2, 3, 2}); };
      for (const int keep : {0, 1}) {
        Add(op, {x()}, {{"keepdims", keep}});
        Add(op, {x(), List({-1, 0})}, {{"keepdims", keep}});
        Add(op, {x()}, {{"keepdims", keep}, {"axes", V{1}}}, 11);
      }
      Add(op, {x(), List({})}, {{"keepdims", 0}});
      Add(op, {x(), List({})}, {{"keepdims", 0}, {"noop_with_empty_axes", 1}});
      Add(op, {F({0, 3}), List({1})});
    }
    Add("ReduceProd", {Floats({3, 3}, {1, 2, 3, 0, 2, 3, 0, 0, 3}), List({1})});
    for (const int exclusive : {0, 1}) {
      for (const int reverse : {0, 1}) {
        Add("CumSum", {F({3, 2}), Ints({}, {-2})},
            {{"exclusive", exclusive}, {"reverse", reverse}});
      }
    }
  }

  void Layouts() {
    Add("Reshape", {F({2, 3, 2}), List({0, -1})});
    Add("Reshape", {F({3, 0}), List({0, 3})}, {{"allowzero", 1}});
    Add("Reshape", {F({}), List({1, 1})});
    Add("Flatten", {F({2, 3, 2})}, {{"axis", 2}});
    Add("Squeeze", {F({1, 3, 1})});
    Add("Squeeze", {F({1, 3, 1})}, {{"axes", V{2}}}, 11);
    Add("Unsqueeze", {F({2, 3}), List({-1, 0})});
    Add("Transpose", {F({2, 3, 4})});
    Add("Transpose", {F({2, 3})}, {{"perm", V{1, 0}}});
    Add("Transpose", {F({2, 3, 4})}, {{"perm", V{1, 2, 0}}});
    Add("Expand", {F({3, 1}), List({2, 1, 4})});
    Add("Expand", {F({3, 2}), List({1})});
    Add("Expand", {F({1, 2}), List({0, 2})});
    Add("Tile", {F({2, 3}), List({3, 2})});
    Add("Tile", {F({2, 3}), List({0, 1})});
    Add("Tile", {F({}), List({})});
    Add("Concat", {F({2, 1}), F({2, 0}), F({2, 3})}, {{"axis", -1}});
    Add("Concat", {F({1, 2}), F({2, 2})}, {{"axis", 0}}, 9);
    Add("Split", {F({2, 5})}, {{"axis", -1}, {"num_outputs", 3}}, 24, 3);
    Add("Split", {F({4, 2}), List({1, 0, 3})}, {}, 13, 3);
    Add("Split", {F({2, 3})}, {{"axis", 1}, {"split", V{2, 1}}}, 11, 2);
    Add("DepthToSpace", {F({1, 8, 1, 2})}, {{"blocksize", 2}, {"mode", "CRD"}});
    Add("SpaceToDepth", {F({1, 2, 2, 4})}, {{"blocksize", 2}});
  }

  void Selections() {
    Add("Slice", {F({3, 4}), List({1}), List({INT64_MAX}), List({-1})});
    Add("Slice", {F({5, 2}), List({-1}), List({INT64_MIN}), List({0}), List({-2})});
    Add("Slice", {F({3, 4}), List({2}), List({1}), List({1})});
    Add("Slice", {F({3, 4}), List({1, 0}), List({3, 4}), {}, List({1, 3})});
    Add("Slice", {F({3, 4}), Tensor::Of<int32_t>({1}, {1}), Tensor::Of<int32_t>({1}, {2})});
    Add("Slice", {F({3, 4})}, {{"starts", V{1}}, {"ends", V{3}}, {"axes", V{1}}}, 9);
    Add("Slice", {F({3, 4})}, {{"starts", V{1, 1}}, {"ends", V{3, 2}}}, 9);
    Add("Pad", {F({2, 3}), List({1, -1, 0, 2}), Tensor::Scalar(0.5f)});
    Add("Pad", {F({2, 3}), List({1, 2}), {}, List({-1})});
    Add("Pad", {F({0, 2}), List({1, 0, 1, 0}), Tensor::Scalar(0.5f)});
    Add("Pad", {F({2, 3})}, {{"pads", V{1, 0, 0, 1}}, {"value", 2.0f}}, 9);
    Add("Pad", {F({2, 3})}, {{"pads", V{1, 0, 0, 2}}, {"mode", "edge"}}, 9);
    for (const char* mode : {"edge", "reflect", "wrap"}) {
      Add("Pad", {F({2, 3}), List({1, 2, 0, 1}), Tensor::Scalar(0.5f)}, {{"mode", mode}});
    }
    Add("Trilu", {F({2, 3, 3})});
    Add("Trilu", {F({3, 4}), Ints({}, {1})}, {{"upper", 0}});
    Add("Gather", {F({4, 3}), Ints({2, 3}, {0, 3, -1, 3, 1, -4})});
    Add("Gather", {F({2, 3, 2}), Ints({}, {-2})}, {{"axis", 1}});
    Add("Gather", {F({2, 3}), Tensor::Of<int32_t>({3}, {2, 2, 0})}, {{"axis", -1}});
    Add("Gather", {F({2, 3}), List({})});
    Add("Gather", {F({0, 3}), List({1})}, {{"axis", 1}});
    Add("GatherElements", {F({3, 3}), Ints({2, 2}, {0, -1, 0, 2})});
    Add("GatherElements", {F({2, 3, 2}), Ints({2, 2, 1}, {1, 1, -3, 2})}, {{"axis", 1}});
    Add("GatherElements", {F({2, 3}), Ints({2, 0}, {})}, {{"axis", -1}});
    Add("GatherND", {F({2, 3, 2}), Ints({3, 2}, {0, 1, -1, 2, 0, -2})});
    Add("GatherND", {F({2, 3}), Ints({2, 2, 1}, {1, 1, 0, -1})}, {{"batch_dims", 1}});
  }

  void Windows() {
    Add("Conv", {F({2, 2, 5}), F({3, 2, 2}), F({3})}, {{"pads", V{1, 0}}});
    Add("Conv", {F({1, 2, 4, 4}), F({2, 2, 3, 3})}, {{"pads", V{1, 1, 1, 1}}}, 9);
    Add("Conv", {F({2, 4, 5, 6}), F({6, 2, 2, 2}), F({6})},
        {{"group", 2}, {"strides", V{2, 3}}, {"dilations", V{2, 1}}, {"pads", V{0, 1, 2, 0}}});
    Add("Conv", {F({1, 3, 4, 4}), F({3, 1, 3, 3})},
        {{"group", 3}, {"strides", V{2, 2}}, {"auto_pad", "SAME_LOWER"}});
    Add("Conv", {F({2, 17, 4, 4}), F({18, 17, 1, 1})}, {{"strides", V{2, 2}}});
    Add("Conv", {F({2, 3, 8, 8}), F({16, 3, 7, 7})}, {{"strides", V{2, 2}}, {"pads", V(4, 3)}});
    Add("Conv", {F({1, 1, 2, 2}), F({1, 1, 1, 1})}, {{"pads", V(4, 2)}});
    Add("Conv", {F({1, 2, 3, 3, 3}), F({2, 2, 2, 1, 2}), F({2})}, {{"strides", V{1, 2, 1}}});
    Add("Conv", {F({0, 2, 3, 3}), F({2, 2, 2, 2}), F({2})});
    for (const char* op : {"AveragePool", "MaxPool"}) {
      Add(op, {F({2, 2, 5})}, {{"kernel_shape", V{2}}, {"dilations", V{2}}});
      Add(op, {F({1, 2, 5, 4})},
          {{"kernel_shape", V{3, 3}}, {"strides", V{2, 2}}, {"pads", V(4, 1)}}, 9);
      Add(op, {F({1, 1, 5, 5})},
          {{"kernel_shape", V{2, 2}}, {"strides", V{2, 2}}, {"ceil_mode", 1}});
      Add(op, {F({1, 1, 3, 3, 2})}, {{"kernel_shape", V{2, 2, 2}}, {"auto_pad", "SAME_UPPER"}});
      Add(op, {F({2, 70, 2}, -4, 4)}, {{"kernel_shape", V{2}}});
      Add(op, {F({0, 1, 3})}, {{"kernel_shape", V{2}}});
    }
    Add("AveragePool", {F({1, 2, 4, 4})},
        {{"kernel_shape", V{3, 3}},
         {"strides", V{2, 2}},
         {"pads", V(4, 1)},
         {"ceil_mode", 1},
         {"count_include_pad", 1}});
    for (const char* op : {"GlobalAveragePool", "GlobalMaxPool"}) {
      for (const Shape& shape : {Shape{2, 2, 3}, {2, 3, 2, 2}, {0, 2, 2, 2}}) Add(op, {F(shape)});
    }
  }

  void Normalizations() {
    for (const char* op : {"LogSoftmax", "Softmax"}) {
      Add(op, {F({2, 19}, -3, 3)});
      Add(op, {F({2, 3, 2})}, {{"axis", 1}});
      Add(op, {F({2, 3, 2})}, {}, 11);
      Add(op, {F({0, 3})});
    }
    for (const Shape& shape : {Shape{2, 3}, {2, 3, 2, 2}, {0, 3, 2}}) {
      for (const int opset : {9, 24}) {
        Add("BatchNormalization", {F(shape), F({3}), F({3}), F({3}), Positive({3})},
            {{"epsilon", 0.25f}}, opset);
      }
    }
    Add("LayerNormalization", {F({2, 2, 19}), F({19}), F({19})});
    Add("LayerNormalization", {F({2, 3, 2}), F({3, 2})}, {{"axis", 1}, {"epsilon", 0.5f}});
    Add("LayerNormalization", {F({2, 4}), F({1}), F({2, 1})});
    Add("LayerNormalization", {F({2, 3, 4}), F({4})}, {{"axis", -2}});
    Add("RMSNormalization", {F({2, 2, 5}), F({5})});
    Add("RMSNormalization", {F({2, 3, 2}), F({3, 1})}, {{"axis", 1}, {"epsilon", 0.5f}});
    Add("InstanceNormalization", {F({2, 3, 2, 2}), F({3}), F({3})}, {{"epsilon", 0.5f}});
    Add("InstanceNormalization", {F({0, 2, 3}), F({2}), F({2})}, {}, 9);
    Add("GroupNormalization", {F({2, 6, 2}), F({6}), F({6})}, {{"num_groups", 2}});
    Add("GroupNormalization", {F({2, 6, 2}), F({2}), F({2})}, {{"num_groups", 2}}, 18);
    Add("LayerNormalization", {F({0, 4}), F({4}), F({4})});
  }

  std::mt19937 random_{6};
};

}  // namespace

const std::vector<RuleCase>& RuleCases() {
  static const absl::NoDestructor<Table> table;
  return table->cases;
}

}  // namespace weft::testing
