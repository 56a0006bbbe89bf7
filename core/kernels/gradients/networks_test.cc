// Whole networks, whose forward and backward nodes go through the rewrites together.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "core/executor/evaluate.h"
#include "core/graph/emitter.h"
#include "core/graph/gradients/differentiate.h"
#include "core/graph/rewrite/optimize.h"
#include "core/kernels/builtin.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

using V = std::vector<int64_t>;

class NetworkGradientTest : public ::testing::Test {
 protected:
  ValueId Op(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return emit_.Op(op, std::move(inputs), std::move(attributes));
  }

  ValueId Parameter(const Shape& shape) {
    const Value value = {{absl::StrCat("p", parameters_.size()), DType::kFloat32},
                         Weight::Of(RandomFloats(shape, random_, -0.5f, 0.5f))};
    return parameters_.emplace_back(graph_.AddValue(value));
  }

  ValueId Transpose(ValueId x, const V& perm) { return Op("Transpose", {x}, {{"perm", perm}}); }

  // As an exporter writes it without folding.
  ValueId Linear(ValueId x, int64_t in, int64_t out) {
    const ValueId product = Op("MatMul", {x, Transpose(Parameter({out, in}), {1, 0})});
    return Op("Add", {Parameter({out}), product});
  }

  // The sum of `y` times `seed`, with `step` times `direction` added to one parameter.
  double Loss(const Tensor& x, const Tensor& seed, ValueId parameter, const Tensor& direction,
              float step) const {
    Graph graph = graph_;
    const Tensor old = *graph.values[parameter].weight->tensor();
    graph.values[parameter].weight = Weight::Of(Tabulate(
        old.shape(), [&](const Shape& i) { return At(old, i) + (step * At(direction, i)); }));
    return Dot(EvaluateGraph(BuiltinKernels(), std::move(graph), {&x, 1}).value()[0], seed);
  }

  static double Dot(const Tensor& a, const Tensor& b) {
    const std::span<const float> values = a.values<float>();
    return std::inner_product(values.begin(), values.end(), b.data<float>(), 0.0);
  }

  // Compares each parameter's gradient with a finite difference in a random direction.
  void Check(ValueId y, const Tensor& x, const Shape& y_shape) {
    graph_.outputs = {y};
    Differentiated result = Differentiate(graph_, graph_.outputs, parameters_).value();
    result.graph.outputs = result.gradients;
    result.graph.outputs.push_back(y);
    ASSERT_OK(Optimize(result.graph, CatalogOf(BuiltinKernels())));
    const std::vector<Tensor> feeds = {x, RandomFloats(y_shape, random_)};
    ASSERT_OK_AND_ASSIGN(const auto gradients,
                         EvaluateGraph(BuiltinKernels(), result.graph, feeds));

    constexpr float kStep = 1e-3f;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      ASSERT_EQ(gradients[i].shape(), graph_.values[parameters_[i]].weight->shape);
      const Tensor direction = RandomFloats(gradients[i].shape(), random_);
      const double slope = (Loss(x, feeds[1], parameters_[i], direction, kStep) -
                            Loss(x, feeds[1], parameters_[i], direction, -kStep)) /
                           (2 * kStep);
      EXPECT_NEAR(Dot(gradients[i], direction), slope, 3e-3 * std::max(1.0, std::abs(slope))) << i;
    }
  }

  std::mt19937 random_{2};
  Graph graph_;
  Emitter emit_{graph_};
  std::vector<ValueId> parameters_;
};

TEST_F(NetworkGradientTest, AResidualBlock) {
  const auto layer = [&](ValueId x, int64_t channels) {
    const ValueId conv = Op("Conv", {x, Parameter({4, channels, 3, 3})}, {{"pads", V(4, 1)}});
    return Op("BatchNormalization",
              {conv, Parameter({4}), Parameter({4}), emit_.Constant(RandomFloats({4}, random_)),
               emit_.Constant(RandomFloats({4}, random_, 0.5f, 1))});
  };
  const ValueId x = emit_.Input({"x", DType::kFloat32, {{"batch", 2, 4, 4}}});
  const ValueId stem =
      Op("MaxPool", {Op("Relu", {layer(x, 2)})}, {{"kernel_shape", V{2, 2}}, {"strides", V{2, 2}}});
  const ValueId block = Op("Relu", {Op("Add", {layer(stem, 4), stem})});
  const ValueId features = Op("Flatten", {Op("GlobalAveragePool", {block})});
  Check(Op("Gemm", {features, Parameter({3, 4}), Parameter({3})}, {{"transB", 1}}),
        RandomFloats({2, 2, 4, 4}, random_), {2, 3});
}

TEST_F(NetworkGradientTest, ATransformerWithATiedHead) {
  const ValueId ids = emit_.Input({"ids", DType::kInt64, {{"batch", "sequence"}}});
  const ValueId embedding = Parameter({7, 8});
  const ValueId length = Op("Shape", {ids}, {{"start", 1}});
  const ValueId positions =
      Op("Slice", {Parameter({5, 8}), emit_.Ints({0}), length, emit_.Ints({0})});
  const ValueId x = Op("Add", {Op("Gather", {embedding, ids}), positions});

  const ValueId normal = Op("LayerNormalization", {x, Parameter({8}), Parameter({8})});
  const std::vector<ValueId> qkv = emit_.Emit(
      {.op = "Split", .opset = 13, .inputs = {Linear(normal, 8, 24)}, .attributes = {{"axis", 2}}},
      3);
  const auto heads = [&](ValueId id, const V& perm) {
    return Transpose(Op("Reshape", {id, emit_.Ints({0, 0, 2, 4})}), perm);
  };
  const ValueId scores = Op("MatMul", {heads(qkv[0], {0, 2, 1, 3}), heads(qkv[1], {0, 2, 3, 1})});
  const ValueId square = Op("Concat", {length, length}, {{"axis", 0}});
  const ValueId mask = Op("Trilu", {Op("Expand", {emit_.Float(-1e9f), square}), emit_.Int(1)});
  const ValueId weights = Op("Softmax", {Op("Add", {Op("Mul", {scores, emit_.Float(2)}), mask})});
  const ValueId mixed =
      Transpose(Op("MatMul", {weights, heads(qkv[2], {0, 2, 1, 3})}), {0, 2, 1, 3});
  const ValueId attended = Op("Add", {x, Op("Reshape", {mixed, emit_.Ints({0, 0, -1})})});

  const ValueId y = Op("Add", {attended, Linear(Op("Gelu", {Linear(attended, 8, 6)}), 6, 8)});
  Check(Op("MatMul", {y, Transpose(embedding, {1, 0})}), Ints({2, 3}, {1, 6, 1, 0, 3, 1}),
        {2, 3, 7});
}

}  // namespace
}  // namespace weft::testing
