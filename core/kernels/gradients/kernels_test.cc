// What finite differences on small tensors cannot show: large sizes, threads and bad operands.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/base/thread_pool.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/graph/graph.h"
#include "core/kernels/testing.h"

namespace weft::gradients {
namespace {

using testing::Equals;
using testing::Floats;
using testing::Ints;
using testing::Iota;
using testing::List;
using V = std::vector<int64_t>;

testing::Op Internal(std::string op, Attributes attributes = {}) {
  return {std::move(op), std::move(attributes), 1, std::string(kInternalDomain)};
}

double Dot(const Tensor& a, const Tensor& b) {
  EXPECT_EQ(a.shape(), b.shape());
  return std::inner_product(a.data<float>(), a.data<float>() + std::min(a.size(), b.size()),
                            b.data<float>(), 0.0);
}

class GradientKernelTest : public ::testing::Test {
 protected:
  Tensor Random(Shape shape) { return testing::RandomFloats(std::move(shape), random_); }

  Tensor RandomIndices(const Shape& shape, int64_t size) {
    V indices(NumElements(shape));
    for (int64_t& i : indices) i = std::uniform_int_distribution(-size, size - 1)(random_);
    return Tensor::Of<int64_t>(shape, indices);
  }

  // Runs it on several threads, which must give the same bits each time and agree with one thread.
  Tensor OnThreads(const testing::Op& op, const std::vector<Tensor>& inputs, double tolerance = 0) {
    const Tensor alone = op(inputs).value();
    const ScopedTeam team(&pool_);
    Tensor first = op(inputs).value();
    EXPECT_TRUE(Equals(first, alone, tolerance)) << op.op;
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(Equals(op(inputs), first)) << op.op;
    return first;
  }

  std::mt19937 random_{3};
  ThreadPool pool_{3, "test"};
};

// For a linear f, the gradient is its adjoint: dy . f(x) = gradient(dy) . x.
TEST_F(GradientKernelTest, ScattersAreAdjointsOnAnyNumberOfThreads) {
  const Shape shape = {5, 300, 101};
  const Tensor x = Random(shape);
  const auto check = [&](const std::string& op, const Attributes& attributes, const Tensor& at) {
    const Tensor y = testing::Op{op, attributes}({x, at}).value();
    const Tensor dy = Random(y.shape());
    const Tensor dx = OnThreads(Internal(op + "Gradient", attributes), {dy, at, List(shape)});
    EXPECT_NEAR(Dot(dx, x), Dot(dy, y), 1e-2) << op;
  };
  check("Gather", {{"axis", 1}}, RandomIndices({400}, 300));
  check("Gather", {{"axis", 2}}, RandomIndices({2, 50}, 101));
  check("GatherElements", {{"axis", 1}}, RandomIndices({5, 400, 100}, 300));
  check("GatherND", {{"batch_dims", 1}}, RandomIndices({5, 400, 1}, 300));
}

TEST_F(GradientKernelTest, ConvolutionsAreAdjointsAndRepeatTheirBits) {
  for (const auto& [group, stride] : {std::pair(1, 1), {1, 2}, {2, 1}, {32, 2}}) {
    const Attributes attributes = {{"group", group}, {"strides", V(2, stride)}, {"pads", V(4, 1)}};
    const Tensor x = Random({4, 12, 12, 32});
    const Tensor w = Random({64, 32 / group, 3, 3});
    const Tensor y = Internal("Conv", attributes)({x, w}).value();
    const Tensor dy = Random(y.shape());
    const Tensor dx =
        OnThreads(Internal(kConvInputGradient, attributes), {dy, w, List({4, 32, 12, 12})}, 1e-4);
    const Tensor dw =
        OnThreads(Internal(kConvWeightGradient, attributes), {dy, x, List(w.shape())}, 1e-4);
    EXPECT_NEAR(Dot(dx, x), Dot(dy, y), 1e-2);
    EXPECT_NEAR(Dot(dw, w), Dot(dy, y), 1e-2);
  }
}

TEST_F(GradientKernelTest, PoolsAreAdjointsOnAnyNumberOfThreads) {
  const Attributes attributes = {
      {"kernel_shape", V{3, 3}}, {"strides", V{2, 2}}, {"pads", V(4, 1)}};
  const Tensor x = Random({2, 15, 16, 150});
  for (const std::string op : {"MaxPool", "AveragePool"}) {
    const Tensor y = Internal(op, attributes)({x}).value();
    const Tensor dy = Random(y.shape());
    const Tensor dx = OnThreads(Internal(op + "Gradient", attributes),
                                {dy, op == "MaxPool" ? x : List({2, 150, 15, 16})});
    EXPECT_NEAR(Dot(dx, x), Dot(dy, y), 1e-3) << op;
  }
}

TEST_F(GradientKernelTest, RowsDoNotDependOnTheNumberOfThreads) {
  const std::vector<Tensor> inputs = {Random({40, 33, 67}), Random({40, 33, 67})};
  for (const char* op :
       {kGeluGradient, kLayerNormGradient, kLayerNormScaleTerms, kSoftmaxGradient}) {
    OnThreads(Internal(op), inputs);
    OnThreads(Internal(op, {{"axis", 1}}), inputs);
  }
}

TEST_F(GradientKernelTest, GelusSlopeIsAccurateOverItsWholeRange) {
  const Shape shape = {401};
  const Tensor x = testing::Tabulate(shape, [](const Shape& i) { return (i[0] - 200) / 16.0f; });
  const Tensor ones = testing::Tabulate(shape, [](const Shape&) { return 1.0f; });
  const auto slope_of = [&](double (*gelu)(double)) {
    return testing::Tabulate(shape, [&](const Shape& i) {
      const double at = testing::At(x, i);
      return static_cast<float>((gelu(at + 1e-6) - gelu(at - 1e-6)) / 2e-6);
    });
  };
  const auto exact = [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; };
  const auto rough = [](double v) {
    return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + (0.044715 * v * v * v)))) / 2;
  };
  const testing::Op with_erf = Internal(kGeluGradient);
  const testing::Op with_tanh = Internal(kGeluGradient, {{"approximate", "tanh"}});
  EXPECT_TRUE(Equals(with_erf({ones, x}), slope_of(exact), 2e-6));
  EXPECT_TRUE(Equals(with_tanh({ones, x}), slope_of(rough), 2e-6));

  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const testing::Op& op : {with_erf, with_tanh}) {
    EXPECT_TRUE(Equals(op({Floats({3}, {1, 1, 1}), Floats({3}, {-1e30f, 1e30f, nan})}),
                       Floats({3}, {0, 1, nan})));
  }
}

TEST_F(GradientKernelTest, RefusesOperandsThatDoNotFit) {
  const Tensor dy = Iota({2, 3});
  const Tensor at = List({0, 1});
  EXPECT_FAILS(Internal(kBroadcastAxes)({List({2}), List({3})}), "does not broadcast");
  EXPECT_FAILS(Internal(kBroadcastAxes)({List({1, 1}), List({3})}), "does not broadcast");
  EXPECT_FAILS(Internal(kGatherGradient)({dy, at, List({1, 3})}), "out of range");
  EXPECT_FAILS(Internal(kGatherGradient)({dy, at, List({2, 4})}), "must be [2,4]");
  EXPECT_FAILS(Internal(kGatherGradient)({dy, at, List({2, -3})}), "-3");
  EXPECT_FAILS(Internal(kGatherGradient, {{"axis", 2}})({dy, at, List({2, 3})}), "axis");
  EXPECT_FAILS(Internal(kGatherElementsGradient)({dy, Ints({1, 1}, {0}), List({2, 3})}), "[1,1]");
  EXPECT_FAILS(Internal(kGatherNdGradient)({dy, Ints({1, 1}, {0}), List({2, 3})}), "[1,3]");
  for (const char* op :
       {kGeluGradient, kLayerNormGradient, kLayerNormScaleTerms, kSoftmaxGradient}) {
    EXPECT_FAILS(Internal(op)({dy, Iota({3, 2})}), "must be [3,2]");
    EXPECT_FAILS(Internal(op)({dy, at}), "int64");
  }
  EXPECT_FAILS(Internal(kLayerNormGradient)({dy, dy, Iota({2})}), "the scale");
  EXPECT_FAILS(Internal(kGeluGradient, {{"approximate", "fast"}})({dy, dy}), "none or tanh");

  const Tensor image = Iota({1, 4, 1});
  const Attributes window = {{"kernel_shape", V{2}}};
  EXPECT_FAILS(Internal(kMaxPoolGradient, window)({image, image}), "must be [1,3,1]");
  EXPECT_FAILS(Internal(kMaxPoolGradient)({dy, dy}), "window");
  EXPECT_FAILS(Internal(kAveragePoolGradient, window)({image, List({4})}), "rank 3");
  EXPECT_FAILS(Internal(kConvInputGradient)({image, Iota({1, 1, 2}), List({1, 1, 4})}), "[1,3,1]");
  EXPECT_FAILS(Internal(kConvWeightGradient)({image, image, List({1, 2, 1})}), "channels");
  EXPECT_FAILS(Internal(kConvWeightGradient)({image, image, List({})}), "rank");
}

}  // namespace
}  // namespace weft::gradients
