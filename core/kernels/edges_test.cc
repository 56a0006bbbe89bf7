// The corners of operators whose usual cases ONNX's own tests cover.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "core/base/thread_pool.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

using enum DType;
using Axes = std::vector<int64_t>;
constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Tensor Row(std::initializer_list<float> values) { return Floats({std::ssize(values)}, values); }
Tensor Int(int64_t value) { return Tensor::Scalar(value); }

// A valid node.
struct Example {
  Op op;
  std::vector<Tensor> inputs;
};

std::vector<Example> Examples() {
  const Tensor image = Iota({1, 4, 2, 2});
  const Tensor matrix = Iota({2, 2});
  const Tensor indices = Ints({2, 2}, {0, 1, -1, 0});
  const Tensor half = Floats({}, {0.5});
  return {
      {{"PRelu"}, {matrix, Iota({2})}},
      {{"Mean"}, {matrix, half, matrix}},
      {{"BitwiseXor"}, {indices, indices}},
      {{"BitCast", {{"to", 6}}}, {matrix}},
      {{"ReduceLogSumExp"}, {image, List({1, 3})}},
      {{"ReduceL2"}, {indices, List({0})}},
      {{"CumProd"}, {indices, Int(0)}},
      {{"Hardmax", {{"axis", 1}}}, {image}},
      {{"TopK", {{"axis", 1}}}, {image, List({2})}},
      {{"Unique", {{"axis", 1}}}, {image}},
      {{"NonZero"}, {image}},
      {{"Compress", {{"axis", 1}}}, {image, Bools({2}, {true, true})}},
      {{"OneHot", {{"axis", 1}}}, {indices, Int(2), Iota({2})}},
      {{"EyeLike", {{"k", 1}}}, {matrix}},
      {{"ScatterElements", {{"axis", 1}, {"reduction", "mul"}}}, {matrix, indices, matrix}},
      {{"ScatterND"}, {matrix, indices, Iota({2})}},
      {{"TensorScatter", {{"axis", 1}}}, {image, Iota({1, 2, 2, 2}), List({1})}},
      {{"TensorScatter", {{"mode", "circular"}}}, {image, image, List({1})}},
      {{"ReverseSequence", {{"time_axis", 0}}}, {matrix, List({1, 2})}},
      {{"DepthToSpace", {{"blocksize", 2}}}, {image}},
      {{"SpaceToDepth", {{"blocksize", 2}}}, {image}},
      {{"Col2Im"}, {Iota({1, 4, 2}), List({2, 3}), List({2, 2})}},
      {{"Einsum", {{"equation", "...ij,jj,jk"}}}, {image, matrix, matrix}},
      {{"Det"}, {image}},
      {{"Resize"}, {matrix, Tensor(), Row({2, 0.5})}},
      {{"Resize",
        {{"mode", "cubic"}, {"antialias", 1}, {"keep_aspect_ratio_policy", "not_smaller"}}},
       {matrix, Tensor(), Tensor(), List({1, 1})}},
      {{"Resize", {{"mode", "linear"}, {"coordinate_transformation_mode", "tf_crop_and_resize"}}},
       {indices, Row({0, 0, 1, 1}), Tensor(), List({3, 3})}},
      {{"GridSample", {{"mode", "cubic"}, {"padding_mode", "reflection"}}},
       {image, Iota({1, 1, 2, 2})}},
      {{"RoiAlign", {{"output_height", 2}, {"sampling_ratio", 0}}},
       {image, Iota({1, 4}), List({0})}},
      {{"NonMaxSuppression"}, {Iota({1, 2, 4}), Iota({1, 2, 2}), Int(2), half, half}},
      {{"DFT"}, {image, Int(3), Int(1)}},
      {{"DFT", {{"inverse", 1}, {"onesided", 1}}}, {image}},
      {{"STFT"}, {Iota({1, 5, 1}), Int(2), Iota({3}), Int(3)}},
      {{"MelWeightMatrix"}, {Int(2), Int(8), Int(8), half, Floats({}, {4})}},
      {{"RandomNormalLike", {{"dtype", 1}}}, {matrix}},
      {{"Multinomial", {{"sample_size", 2}}}, {matrix}},
  };
}

// Tensors that differ from `x` in their type, their shape or one element.
std::vector<Tensor> Mutations(const Tensor& x) {
  std::vector<Tensor> all = {Tensor(), As(x.dtype() == kFloat32 ? kInt32 : kFloat32, x)};
  std::vector<Shape> shapes = {{}, {0}, x.shape()};
  shapes.back().push_back(2);
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t dim : {0, 1, 3}) shapes.emplace_back(x.shape())[axis] = dim;
  }
  for (const Shape& shape : shapes) all.push_back(As(x.dtype(), Iota(shape)));
  for (int64_t i = 0; i < std::min<int64_t>(x.size(), 4); ++i) {
    for (const float value : {0.0f, -1.0f, -3.0f, 7.0f, 1e30f, -1e30f, kInf, kNan}) {
      Tensor changed = As(kFloat32, x).Clone().value();
      changed.mutable_data<float>()[i] = value;
      all.push_back(As(x.dtype(), changed));
    }
  }
  return all;
}

// Most of what this checks, it checks under the sanitizers.
TEST(EdgeTest, OddInputsGiveAResultOrBlameTheInput) {
  for (const auto& [op, inputs] : Examples()) {
    ASSERT_OK(op(inputs)) << op.op;
    const auto check = [&](const absl::StatusOr<Tensor>& result) {
      const absl::Status& status = result.status();
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status) || absl::IsUnimplemented(status))
          << status;
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      std::vector<Tensor> changed = inputs;
      for (const Tensor& mutation : Mutations(inputs[i])) {
        changed[i] = mutation;
        check(op(changed));
      }
    }
    for (const auto& [name, value] : op.attributes) {
      Op changed = op;
      for (const int64_t number : {INT64_MIN, -5L, -1L, 0L, 3L, INT64_MAX}) {
        changed.attributes.Set(name, number);
        check(changed(inputs));
      }
    }
  }
}

TEST(EdgeTest, ResultsDoNotDependOnThreads) {
  std::mt19937 random(1);
  const Tensor x = RandomFloats({3, 17, 41, 53}, random);
  const Tensor sizes = List({3, 17, 67, 79});
  const Example examples[] = {
      {{"Resize"}, {x, Tensor(), Tensor(), sizes}},
      {{"Resize", {{"mode", "linear"}}}, {x, Tensor(), Tensor(), sizes}},
      {{"GridSample"}, {x, RandomFloats({3, 23, 29, 2}, random)}},
      {{"TopK", {{"axis", 2}}}, {x, List({5})}},
      {{"DFT"}, {x.View({51, 41, 53, 1})}},
  };
  ThreadPool pool(3, "test");
  for (const auto& [op, inputs] : examples) {
    const Tensor alone = op(inputs).value();
    const ScopedTeam team(&pool);
    EXPECT_TRUE(Equals(op(inputs), alone)) << op.op;
  }
}

TEST(EdgeTest, LargeValuesDoNotOverflowExponentials) {
  EXPECT_TRUE(Equals(Op("Softplus")({Row({1000, -1000, kNan})}), Row({1000, 0, kNan})));
  EXPECT_TRUE(Equals(Op("Elu")({Row({1000, -kInf, kNan})}), Row({1000, -1, kNan})));
  const Tensor rows = Floats({3, 2}, {1000, 1000, -kInf, -kInf, kInf, 0});
  EXPECT_TRUE(Equals(Op("ReduceLogSumExp", {{"keepdims", 0}})({rows, List({1})}),
                     Row({1000 + std::numbers::ln2_v<float>, -kInf, kInf}), 1e-6));
  EXPECT_TRUE(Equals(Op("ReduceLogSumExp")({Row({})}), Row({-kInf})));
}

TEST(EdgeTest, ReducingNoAxisStillAppliesTheRest) {
  const Attributes noop = {{"noop_with_empty_axes", 1}};
  const Tensor x = Row({-2, 3});
  EXPECT_TRUE(Equals(Op("ReduceSumSquare", noop)({x}), Row({4, 9})));
  EXPECT_EQ(Op("ReduceSum", noop)({x})->data(), x.data());
}

TEST(EdgeTest, SortingIsStableAndPutsNansLast) {
  const Tensor x = Row({0, kNan, -kInf, -0.0f, 2, kNan});
  EXPECT_TRUE(Equals(Op("TopK").Run({x, List({6})}, 2).value()[1], List({1, 5, 4, 0, 3, 2})));
  const auto unique = Op("Unique").Run({x}, 4).value();
  EXPECT_TRUE(Equals(unique[0], Row({-kInf, 0, 2, kNan})));
  EXPECT_TRUE(Equals(unique[3], List({1, 2, 1, 2})));
  EXPECT_FAILS(Op("TopK")({x, List({7})}), "cannot take 7");
}

TEST(EdgeTest, ScalarsAndEmptyTensors) {
  EXPECT_TRUE(Equals(Op("NonZero")({Int(3)}), Ints({0, 1}, {})));
  EXPECT_TRUE(Equals(Op("Det")({Iota({2, 0, 0})}), Row({1, 1})));
  EXPECT_TRUE(Equals(Op("Einsum", {{"equation", "ij,j"}})({Iota({2, 0}), Row({})}), Row({0, 0})));
  EXPECT_TRUE(
      Equals(Op("ScatterND")({Iota({2}), Ints({1, 0}, {}), Floats({1, 2}, {5, 6})}), Row({5, 6})));
  const Tensor cache = Iota({1, 2, 3});
  EXPECT_TRUE(Equals(Op("Concat", {{"axis", -2}})({Row({}), cache, Row({})}), cache));
}

TEST(EdgeTest, BadIndicesAreNamed) {
  const Tensor x = Iota({1, 3});
  EXPECT_FAILS(Op("ScatterElements", {{"axis", 1}})({x, Ints({1, 1}, {3}), Iota({1, 1})}),
               "index 3");
  EXPECT_FAILS(Op("ScatterND")({x, Ints({1}, {-2}), Iota({3})}), "index -2");
  EXPECT_FAILS(Op("TensorScatter", {{"axis", 1}})({x, Iota({1, 2}), List({2})}), "does not fit");
  EXPECT_FAILS(Op("Compress", {{"axis", 0}})({x, Bools({2}, {true, true})}), "true at 1");
  EXPECT_FAILS(Op("ReverseSequence")({x, List({1, 1, 2})}), "length 2");
  EXPECT_TRUE(
      Equals(Op("OneHot")({List({2, -1}), Int(2), Iota({2})}), Floats({2, 2}, {0, 0, 0, 1})));
}

TEST(EdgeTest, BadEquationsAreNamed) {
  const auto run = [](const char* equation) {
    return Op("Einsum", {{"equation", equation}})({Iota({2, 3})});
  };
  EXPECT_FAILS(run("i.j"), "ellipsis");
  EXPECT_FAILS(run("ij,k"), "2 terms");
  EXPECT_FAILS(run("ij->k"), "'k'");
  EXPECT_FAILS(run("ijk"), "2 dimensions");
  EXPECT_FAILS(run("ii"), "same label");
}

TEST(EdgeTest, ResizingIntegersRoundsAndSaturates) {
  const Tensor x = Tensor::Of<uint8_t>({2}, {0, 255});
  EXPECT_TRUE(Equals(Op("Resize", {{"mode", "cubic"}})({x, Tensor(), Row({2})}),
                     Tensor::Of<uint8_t>({4}, {0, 58, 197, 255})));
  EXPECT_EQ(Op("Resize")({Iota({10}), Tensor(), Row({0.7f})})->size(), 7);
}

TEST(EdgeTest, TransformsOfAnyLengthMatchTheDefinition) {
  std::mt19937 random(2);
  for (const int64_t n : {1, 2, 3, 16, 17, 100}) {
    const Tensor x = RandomFloats({1, n, 1}, random);
    const Tensor expected = Tabulate({1, (n / 2) + 1, 2}, [&](const Shape& index) {
      double sum = 0;
      for (int64_t i = 0; i < n; ++i) {
        const double angle = -2 * std::numbers::pi * static_cast<double>(i * index[1]) / n;
        sum += x.data<float>()[i] * (index[2] == 0 ? std::cos(angle) : std::sin(angle));
      }
      return static_cast<float>(sum);
    });
    EXPECT_TRUE(Equals(Op("DFT", {{"onesided", 1}})({x}), expected, 1e-6)) << n;
    EXPECT_TRUE(Equals(Op("DFT", {{"onesided", 1}, {"inverse", 1}})({expected, Int(n)}), x, 1e-5))
        << n;
  }
}

float MeanOf(const Tensor& x) { return *Op("ReduceMean")({As(kFloat32, x)})->data<float>(); }

TEST(RandomTest, DrawsFollowTheirDistributionsAndSeeds) {
  const Attributes seeded = {{"seed", 1.0f}};
  const Tensor like = Tabulate({10000}, [](const Shape&) { return 0.2f; });
  const Tensor normal = Op("RandomNormalLike", seeded)({like}).value();
  EXPECT_NEAR(MeanOf(normal), 0, 0.05);
  EXPECT_NEAR(MeanOf(Op("Mul")({normal, normal}).value()), 1, 0.07);
  EXPECT_TRUE(Equals(Op("RandomNormalLike", seeded)({like}), normal));
  EXPECT_FALSE(Equals(Op("RandomNormalLike")({like}), Op("RandomNormalLike")({like}).value()));
  const Op uniform("RandomUniform",
                   {{"seed", 1.0f}, {"low", 2.0f}, {"high", 4.0f}, {"shape", Axes{10000}}});
  EXPECT_NEAR(MeanOf(uniform({}).value()), 3, 0.03);
  EXPECT_NEAR(MeanOf(Op("Bernoulli", seeded)({like}).value()), 0.2, 0.02);
  const Op multinomial("Multinomial", {{"seed", 1.0f}, {"sample_size", 10000}});
  EXPECT_NEAR(MeanOf(multinomial({Floats({1, 3}, {0, -kInf, std::log(3.0f)})}).value()), 1.5, 0.04);
}

}  // namespace
}  // namespace weft::testing
