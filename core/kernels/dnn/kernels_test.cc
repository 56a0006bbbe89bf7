// ONNX's operators, against their definitions written out in double precision.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <thread>

#include "core/base/thread_pool.h"
#include "core/executor/scheduler.h"
#include "core/kernels/dnn/testing.h"

namespace weft::testing {
namespace {

constexpr double kTolerance = 2e-5;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void ForEachIndex(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape index(shape.size());
  for (int64_t i = 0; i < NumElements(shape); ++i) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
}

Tensor Generate(const Shape& shape, const std::function<double(const Shape&)>& element) {
  std::vector<float> values;
  ForEachIndex(shape, [&](const Shape& i) { values.push_back(static_cast<float>(element(i))); });
  return Tensor::Of<float>(shape, values);
}

// Broadcasts `x` to the index.
double At(const Tensor& x, const Shape& index) {
  int64_t offset = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    offset = (offset * x.dim(axis)) + (index[index.size() - x.rank() + axis] % x.dim(axis));
  }
  return x.data<float>()[offset];
}

Tensor NaiveProduct(const Tensor& a, const Tensor& b, const Shape& shape) {
  return Generate(shape, [&](const Shape& index) {
    Shape left = index;
    Shape right = index;
    double sum = 0;
    for (int64_t k = 0; k < a.shape().back(); ++k) {
      left.back() = right[right.size() - 2] = k;
      sum += At(a, left) * At(b, right);
    }
    return sum;
  });
}

// Every test runs on one thread, and on three.
class DnnKernelTest : public ::testing::TestWithParam<int> {
 protected:
  // Its elements are aligned to four bytes and no more.
  Tensor Random(const Shape& shape, float low = -1, float high = 1) {
    return RandomFloats({NumElements(shape) + 1}, random_, low, high).View(shape, 1);
  }

  int64_t Pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }

  static void ExpectEitherWay(const Op& op, const std::vector<Tensor>& inputs, const Tensor& y) {
    EXPECT_TRUE(Equals(op(inputs), y, kTolerance));
    EXPECT_TRUE(Equals(RunWithWeights(op, inputs), y, kTolerance)) << "with constant weights";
  }

  std::mt19937 random_{7};
  ThreadPool pool_{GetParam(), "test"};
  ScopedTeam team_{&pool_};
};

INSTANTIATE_TEST_SUITE_P(Threads, DnnKernelTest, ::testing::Values(1, 3));

TEST_P(DnnKernelTest, MatMulBroadcasts) {
  const Shape cases[][3] = {
      {{3, 4}, {4, 5}, {3, 5}},
      {{1, 70}, {70, 130}, {1, 130}},
      {{2, 17, 33}, {33, 67}, {2, 17, 67}},
      {{5, 1}, {1, 1}, {5, 1}},
      {{2, 3, 5}, {5, 256}, {2, 3, 256}},
      {{3, 4}, {2, 4, 5}, {2, 3, 5}},
      {{2, 1, 40, 3}, {4, 3, 60}, {2, 4, 40, 60}},
      {{0, 4}, {4, 5}, {0, 5}},
      {{2, 3, 0}, {0, 5}, {2, 3, 5}},
      {{3, 4}, {4, 0}, {3, 0}},
  };
  for (const auto& [left, right, shape] : cases) {
    SCOPED_TRACE(FormatShape(left) + FormatShape(right));
    const Tensor a = Random(left);
    const Tensor b = Random(right);
    ExpectEitherWay({"MatMul"}, {a, b}, NaiveProduct(a, b, shape));
  }
}

TEST_P(DnnKernelTest, MatMulTakesVectors) {
  const Tensor v = Random({4});
  const Tensor stack = Random({2, 4, 4});
  const Tensor matrix = Random({4, 3});
  const Tensor row = v.View({1, 4});
  const Tensor column = v.View({4, 1});
  ExpectEitherWay({"MatMul"}, {v, v}, NaiveProduct(row, column, {1, 1}).View({}));
  ExpectEitherWay({"MatMul"}, {v, matrix}, NaiveProduct(row, matrix, {1, 3}).View({3}));
  ExpectEitherWay({"MatMul"}, {v, stack}, NaiveProduct(row, stack, {2, 1, 4}).View({2, 4}));
  ExpectEitherWay({"MatMul"}, {stack, v}, NaiveProduct(stack, column, {2, 4, 1}).View({2, 4}));
}

TEST_P(DnnKernelTest, GemmTransposesScalesAndAdds) {
  const auto transposed = [](const Tensor& x) {
    return Generate({x.dim(1), x.dim(0)}, [&](const Shape& i) { return At(x, {i[1], i[0]}); });
  };
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t m = Pick(1, 5);
    const int64_t k = Pick(0, 5);
    const int64_t n = Pick(1, 5);
    const Tensor a = Random({m, k});
    const Tensor b = Random({k, n});
    const Shape shapes_of_c[] = {{}, {n}, {1, n}, {m, 1}, {m, n}};
    const Tensor c = Random(shapes_of_c[trial % 5]);
    const int64_t transpose_a = Pick(0, 1);
    const int64_t transpose_b = Pick(0, 1);
    const float alpha = Pick(0, 2) == 0 ? -0.5f : 1;
    const auto beta = static_cast<float>(Pick(0, 2));
    const Tensor product = NaiveProduct(a, b, {m, n});
    ExpectEitherWay(
        {"Gemm",
         {{"transA", transpose_a}, {"transB", transpose_b}, {"alpha", alpha}, {"beta", beta}}},
        {transpose_a ? transposed(a) : a, transpose_b ? transposed(b) : b, c},
        Generate({m, n},
                 [&](const Shape& i) { return (alpha * At(product, i)) + (beta * At(c, i)); }));
  }
}

struct Geometry {
  Attributes attributes() const {
    return {
        {"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  // Calls `visit(tap, position)` for each tap of the window of the output at `index`. `position`
  // is an index into the input, and may lie outside it.
  void ForEachTap(const Shape& index,
                  const std::function<void(const Shape&, const Shape&)>& visit) const {
    ForEachIndex(Shape(kernel.begin(), kernel.end()), [&](const Shape& tap) {
      Shape position = index;
      for (size_t i = 0; i < tap.size(); ++i) {
        position[i + 2] = (index[i + 2] * strides[i]) + (tap[i] * dilations[i]) - pads[i];
      }
      visit(tap, position);
    });
  }

  bool IsInside(const Shape& position, bool with_padding) const {
    for (size_t i = 0; i < kernel.size(); ++i) {
      const int64_t end = input[i + 2] + (with_padding ? pads[kernel.size() + i] : 0);
      if ((position[i + 2] < 0 && !with_padding) || position[i + 2] >= end) return false;
    }
    return true;
  }

  IntList kernel, strides, dilations, pads;
  Shape input, output;
};

Geometry RandomGeometry(const std::function<int64_t(int64_t, int64_t)>& pick, bool round_up) {
  const int64_t rank = pick(1, 3);
  Geometry g{.pads = IntList(2 * rank), .input = {pick(1, 2), 1}};
  g.output = g.input;
  for (int64_t i = 0; i < rank; ++i) {
    g.kernel.push_back(pick(1, 3));
    g.strides.push_back(pick(1, 3));
    g.dilations.push_back(pick(1, 2));
    g.pads[i] = pick(0, g.kernel[i] - 1);
    g.pads[rank + i] = pick(0, g.kernel[i] - 1);
    const int64_t extent = ((g.kernel[i] - 1) * g.dilations[i]) + 1;
    g.input.push_back(extent + pick(0, 9 / rank));
    const int64_t room = g.input.back() + g.pads[i] + g.pads[rank + i] - extent;
    int64_t count = (room / g.strides[i]) + 1;
    if (round_up && room % g.strides[i] != 0) ++count;
    if (round_up && (count - 1) * g.strides[i] >= g.input.back() + g.pads[i]) --count;
    g.output.push_back(count);
  }
  return g;
}

TEST_P(DnnKernelTest, ConvMatchesItsDefinition) {
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    Geometry g = RandomGeometry([&](int64_t a, int64_t b) { return Pick(a, b); }, false);
    const int64_t groups = Pick(1, 3);
    const int64_t channels = trial % 4 == 0 ? 1 : Pick(0, 5);
    const int64_t filters = trial % 4 == 0 ? 1 : Pick(1, 18);
    g.input[1] = groups * channels;
    g.output[1] = groups * filters;
    Shape shape = {groups * filters, channels};
    shape.insert(shape.end(), g.kernel.begin(), g.kernel.end());
    const Tensor x = Random(g.input);
    const Tensor w = Random(shape);
    const Tensor bias = Random({shape[0]});
    Op conv{"Conv", g.attributes()};
    conv.attributes.Set("group", groups);
    ExpectEitherWay(conv, {x, w, bias}, Generate(g.output, [&](const Shape& index) {
                      double sum = At(bias, {index[1]});
                      g.ForEachTap(index, [&](Shape tap, Shape position) {
                        if (!g.IsInside(position, false)) return;
                        tap.insert(tap.begin(), {index[1], 0});
                        for (; tap[1] < channels; ++tap[1]) {
                          position[1] = (index[1] / filters * channels) + tap[1];
                          sum += At(x, position) * At(w, tap);
                        }
                      });
                      return sum;
                    }));
  }
}

TEST_P(DnnKernelTest, ConvPadsAutomatically) {
  const auto conv = [](const char* mode) {
    return Op{"Conv",
              {{"auto_pad", mode}}}({Floats({1, 1, 3}, {1, 2, 3}), Floats({1, 1, 2}, {1, 10})});
  };
  EXPECT_TRUE(Equals(conv("SAME_UPPER"), Floats({1, 1, 3}, {21, 32, 3})));
  EXPECT_TRUE(Equals(conv("SAME_LOWER"), Floats({1, 1, 3}, {10, 21, 32})));
  EXPECT_TRUE(Equals(conv("VALID"), Floats({1, 1, 2}, {21, 32})));
  EXPECT_FAILS(conv("SAME"), "auto_pad", "SAME_UPPER");
}

TEST_P(DnnKernelTest, ConvWindowsMayLieWhollyInThePadding) {
  ExpectEitherWay({"Conv", {{"pads", IntList{2, 1}}}},
                  {Floats({1, 1, 2}, {1, 2}), Floats({1, 1, 1}, {10}), Floats({1}, {5})},
                  Floats({1, 1, 5}, {5, 5, 15, 25, 5}));
}

TEST_P(DnnKernelTest, PoolsMatchTheirDefinitions) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t round_up = Pick(0, 1);
    const int64_t with_padding = Pick(0, 1);
    Geometry g = RandomGeometry([&](int64_t a, int64_t b) { return Pick(a, b); }, round_up != 0);
    g.input[1] = g.output[1] = Pick(0, 19);
    const Tensor x = Random(g.input);
    Attributes attributes = g.attributes();
    attributes.Set("ceil_mode", round_up);
    const Tensor maxima = Generate(g.output, [&](const Shape& index) {
      double largest = -kInfinity;
      g.ForEachTap(index, [&](const Shape&, const Shape& position) {
        if (g.IsInside(position, false)) largest = std::max(largest, At(x, position));
      });
      return largest;
    });
    EXPECT_TRUE(Equals(Op{"MaxPool", attributes}({x}), maxima));

    attributes.Set("count_include_pad", with_padding);
    const Tensor means = Generate(g.output, [&](const Shape& index) {
      double sum = 0;
      double count = 0;
      g.ForEachTap(index, [&](const Shape&, const Shape& position) {
        if (g.IsInside(position, false)) sum += At(x, position);
        if (g.IsInside(position, with_padding != 0)) ++count;
      });
      return sum / count;
    });
    EXPECT_TRUE(Equals(Op{"AveragePool", attributes}({x}), means, kTolerance));
  }
}

TEST_P(DnnKernelTest, GlobalPoolsKeepInfinityAndNan) {
  const Tensor x = Floats({1, 3, 1, 2}, {1, 2, -kInfinity, -kInfinity, kNan, 5});
  EXPECT_TRUE(Equals(Op{"GlobalMaxPool"}({x}), Floats({1, 3, 1, 1}, {2, -kInfinity, kNan})));
  EXPECT_TRUE(Equals(Op{"GlobalAveragePool"}({x}), Floats({1, 3, 1, 1}, {1.5, -kInfinity, kNan})));
}

TEST_P(DnnKernelTest, TheMeanOfALargeImageIsAccurate) {
  const Tensor x = Tensor::Of<float>({1, 1, 500, 500}, std::vector<float>(250'000, 1.1f));
  EXPECT_TRUE(Equals(Op{"GlobalAveragePool"}({x}), Floats({1, 1, 1, 1}, {1.1f}), kTolerance));
}

TEST_P(DnnKernelTest, SoftmaxWorksOnAnyAxis) {
  const Tensor x = Random({3, 5, 37}, -60, 60);
  for (const int64_t axis : {0, 1, 2}) {
    const Tensor logs = Generate(x.shape(), [&](const Shape& index) {
      double sum = 0;
      Shape i = index;
      for (i[axis] = 0; i[axis] < x.dim(axis); ++i[axis]) sum += std::exp(At(x, i));
      return At(x, index) - std::log(sum);
    });
    EXPECT_TRUE(Equals(Op{"LogSoftmax", {{"axis", axis}}}({x}), logs, 2e-6));
    EXPECT_TRUE(Equals(Op{"Softmax", {{"axis", axis - 3}}}({x}),
                       Generate(x.shape(), [&](const Shape& i) { return std::exp(At(logs, i)); }),
                       2e-6));
  }
  ASSERT_OK_AND_ASSIGN(const Tensor flat, Op{"Softmax"}({x.View({3, 185})}));
  EXPECT_TRUE(Equals(Op{"Softmax", {}, 11}({x}), flat.View(x.shape()), 2e-6));
  EXPECT_TRUE(Equals(Op{"Softmax"}({Random({2, 0})}), Random({2, 0})));
}

TEST_P(DnnKernelTest, SoftmaxOfMaskedRows) {
  EXPECT_TRUE(Equals(Op{"Softmax"}({Floats(
                         {4, 2}, {3, -kInfinity, -kInfinity, -kInfinity, kNan, 1, -3e38, -3e38})}),
                     Floats({4, 2}, {1, 0, kNan, kNan, kNan, kNan, 0.5, 0.5})));
}

TEST_P(DnnKernelTest, LayerNormalizationBroadcastsAndGivesStatistics) {
  const Tensor x = Random({2, 3, 21}, 9, 11);
  const auto mean_of = [&](const Shape& index, const std::function<double(double)>& f) {
    double sum = 0;
    ForEachIndex({3, 21}, [&](const Shape& i) { sum += f(At(x, {index[0], i[0], i[1]})); });
    return sum / 63;
  };
  const Tensor mean =
      Generate({2, 1, 1}, [&](const Shape& i) { return mean_of(i, [](double v) { return v; }); });
  const Tensor factor = Generate({2, 1, 1}, [&](const Shape& i) {
    return 1 / std::sqrt(mean_of(i, [&](double v) { return std::pow(v - At(mean, i), 2); }) + 0.25);
  });
  const Op op{"LayerNormalization", {{"axis", 1}, {"epsilon", 0.25f}}};
  for (const Shape& shape : {Shape{3, 21}, Shape{21}, Shape{2, 1, 1}, Shape{}}) {
    const Tensor scale = Random(shape);
    for (const Tensor& bias : {Tensor(), Random(shape)}) {
      ASSERT_OK_AND_ASSIGN(const auto outputs, op.Run({x, scale, bias}, 3));
      const Tensor y = Generate(x.shape(), [&](const Shape& i) {
        return ((At(x, i) - At(mean, i)) * At(factor, i) * At(scale, i)) + (bias ? At(bias, i) : 0);
      });
      EXPECT_TRUE(Equals(outputs[0], y, kTolerance));
      EXPECT_TRUE(Equals(outputs[1], mean, kTolerance));
      EXPECT_TRUE(Equals(outputs[2], factor, kTolerance));
    }
  }
  EXPECT_TRUE(Equals(op({Random({0, 4}), Random({4})}), Random({0, 4})));
}

TEST_P(DnnKernelTest, BatchNormalization) {
  const Tensor x = Random({2, 3, 19});
  const Tensor scale = Random({3});
  const Tensor bias = Random({3});
  const Tensor mean = Random({3});
  const Tensor variance = Random({3}, 0.5, 2);
  ExpectEitherWay({"BatchNormalization", {{"epsilon", 0.5f}}}, {x, scale, bias, mean, variance},
                  Generate(x.shape(), [&](const Shape& i) {
                    const Shape c = {i[1]};
                    const double normal =
                        (At(x, i) - At(mean, c)) / std::sqrt(At(variance, c) + 0.5);
                    return (normal * At(scale, c)) + At(bias, c);
                  }));
}

TEST_P(DnnKernelTest, Gelu) {
  Tensor x = Random({20001}, -12, 12);
  std::ranges::copy(std::array{0.0f, 1e30f, -1e30f, kInfinity, kNan}, x.mutable_data<float>());
  const auto gated = [&](double (*curve)(double)) {
    return Generate(x.shape(),
                    [&](const Shape& i) { return At(x, i) * (1 + curve(At(x, i))) / 2; });
  };
  EXPECT_TRUE(Equals(Op{"Gelu"}({x}),
                     gated([](double v) { return std::erf(v / std::numbers::sqrt2); }), 1e-6));
  const auto by_tanh = [](double v) {
    return std::tanh(std::sqrt(2 / std::numbers::pi) * (v + (0.044715 * v * v * v)));
  };
  EXPECT_TRUE(Equals(Op{"Gelu", {{"approximate", "tanh"}}}({x}), gated(by_tanh), 1e-6));
}

TEST_P(DnnKernelTest, BadInputGetsAClearError) {
  const Tensor image = Random({1, 4, 5, 5});
  const Tensor filter = Random({6, 4, 3, 3});
  const Tensor four = Random({4});
  EXPECT_FAILS(Op{"MatMul"}({Bools({1}, {true}), Bools({1}, {true})}), "bool", "float32");
  EXPECT_FAILS(RunWithWeights({"MatMul"}, {Random({2, 3}), Random({4, 5})}), "[2,3] by [4,5]");
  EXPECT_FAILS(Op{"MatMul"}({Random({2, 1, 1}), Random({3, 1, 1})}), "broadcast");
  EXPECT_FAILS(Op{"MatMul"}({Random({}), four}), "scalar");
  EXPECT_FAILS(Op{"Gemm"}({four, Random({4, 2})}), "must be matrices");
  EXPECT_FAILS(Op{"Gemm"}({Random({1, 4}), Random({4, 2}), Random({3, 2})}), "C is [3,2]");
  EXPECT_FAILS(Op{"Conv"}({Random({1, 3, 5, 5}), filter}), "has 3 channels", "take 4");
  EXPECT_FAILS(Op{"Conv"}({Random({1, 4, 2, 5}), filter}), "dimension 2 is smaller");
  EXPECT_FAILS(Op{"Conv"}({Random({4, 5, 5}), filter}), "rank 4");
  EXPECT_FAILS(Op{"Conv"}({image, filter, four}), "the bias is [4]");
  EXPECT_FAILS((Op{"Conv", {{"group", 4}}}({image, filter})), "4 groups");
  EXPECT_FAILS((Op{"Conv", {{"strides", IntList{0, 1}}}}({image, filter})), "strides is [0,1]");
  EXPECT_FAILS((Op{"Conv", {{"pads", IntList{1, 1}}}}({image, filter})), "4 entries");
  EXPECT_FAILS(Op{"MaxPool"}({image}), "kernel_shape");
  EXPECT_FAILS((Op{"MaxPool", {{"kernel_shape", IntList{2, 2}}}}.Run({image}, 3)), "3 outputs");
  EXPECT_FAILS((Op{"Softmax", {{"axis", 4}}}({image})), "axis 4");
  EXPECT_FAILS(Op{"LayerNormalization"}({image, four}), "the scale is [4]");
  EXPECT_FAILS(Op{"BatchNormalization"}({image, four, four, four, Random({3})}), "4 channels");
  EXPECT_FAILS(Op{"BatchNormalization"}.Run({image, four, four, four, four}, 3), "training mode");
}

// More sizes than a kernel caches, from threads with and without a team.
TEST_P(DnnKernelTest, StepsOfChangingSizesShareAKernel) {
  TestGraph g;
  g.Output(g("MatMul", {g("Conv", {g.Input({}), g.Weight({96, 32, 1, 3})}), g.Weight({6, 5})}));
  ASSERT_OK_AND_ASSIGN(const auto program, Program::Compile(g.graph, BuiltinKernels()));
  std::vector<std::pair<Tensor, Tensor>> cases;
  for (int64_t height = 1; height <= 20; ++height) {
    g.feeds = {Random({1, 32, height, 8})};
    ASSERT_OK_AND_ASSIGN(const Tensor y, g.Run());
    cases.emplace_back(g.feeds[0], y);
  }
  const auto run_all = [&] {
    for (const auto& [x, expected] : cases) {
      Tensor y;
      StepRequest request;
      request.inputs.emplace_back(x);
      request.on_output = [&](int, const Tensor& value) {
        y = value;
        return absl::OkStatus();
      };
      request.on_done = [](const absl::Status& status) { EXPECT_OK(status); };
      StartStep(program, std::move(request));
      EXPECT_TRUE(Equals(y, expected, kTolerance));
    }
  };
  const std::jthread other(run_all);
  run_all();
}

}  // namespace
}  // namespace weft::testing
