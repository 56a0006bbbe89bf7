// The layers beyond products, convolutions and the usual pools, against their definitions.

#include <algorithm>
#include <cmath>

#include "core/base/thread_pool.h"
#include "core/kernels/dnn/testing.h"

namespace weft::testing {
namespace {

constexpr double kTolerance = 2e-5;

Tensor Of(const std::string& op, const std::vector<Tensor>& inputs, Attributes attributes = {}) {
  return Op{op, std::move(attributes)}(inputs).value();
}

double Dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (int64_t i = 0; i < a.size(); ++i) sum += double{a.data<float>()[i]} * b.data<float>()[i];
  return sum;
}

class LayersTest : public ::testing::Test {
 protected:
  Tensor Random(Shape shape) { return RandomFloats(std::move(shape), random_); }

  int64_t Pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }

  std::mt19937 random_{11};
  ThreadPool pool_{3, "test"};
  ScopedTeam team_{&pool_};
};

TEST_F(LayersTest, ProductsOfOtherTypes) {
  const auto whole = [&](Shape shape) {
    return Tabulate(std::move(shape), [&](const Shape&) { return static_cast<float>(Pick(0, 9)); });
  };
  const auto expect_as_floats = [](DType dtype, const Op& op, std::vector<Tensor> inputs) {
    const Tensor y = As(dtype, op(inputs).value());
    for (Tensor& input : inputs) input = As(dtype, input);
    EXPECT_TRUE(Equals(op(inputs), y));
    EXPECT_TRUE(Equals(RunWithWeights(op, inputs), y));
  };
  for (const DType dtype : {DType::kFloat64, DType::kInt32, DType::kInt64, DType::kUint32}) {
    expect_as_floats(dtype, {"MatMul"}, {whole({2, 1, 3, 4}), whole({3, 4, 5})});
    expect_as_floats(dtype, {"MatMul"}, {whole({4}), whole({4})});
    expect_as_floats(dtype, {"MatMul"}, {whole({2, 0}), whole({0, 3})});
    expect_as_floats(dtype,
                     {"Gemm", {{"transA", 1}, {"transB", 1}, {"alpha", 2.0f}, {"beta", 3.0f}}},
                     {whole({4, 3}), whole({5, 4}), whole({3, 1})});
  }
  const Tensor large = Ints({1, 1}, {(int64_t{1} << 32) + 1});
  EXPECT_TRUE(Equals(Op{"MatMul"}({large, large}), Ints({1, 1}, {(int64_t{1} << 33) + 1})));
  EXPECT_FAILS((Op{"Gemm", {{"alpha", 0.5f}}}({large, large})), "must be whole");
  EXPECT_FAILS(RunWithWeights({"MatMul"}, {Random({1, 1}), large}), "int64");
}

TEST_F(LayersTest, OneRowTimesAMatrixIsThatRowOfATallerProduct) {
  for (const int64_t transposed : {0, 1}) {
    for (const auto& [depth, columns] : {std::pair{1, 5}, {7, 1}, {37, 19}, {301, 403}}) {
      const Op op{"Gemm", {{"transB", transposed}, {"alpha", 0.5f}}};
      const Tensor a = Random({2, depth});
      const Tensor b = transposed != 0 ? Random({columns, depth}) : Random({depth, columns});
      EXPECT_TRUE(Equals(op({a.View({1, depth}), b}), op({a, b})->View({1, columns}), kTolerance));
    }
  }
}

TEST_F(LayersTest, DoublesKeepTheirPrecision) {
  const auto doubles = [](std::initializer_list<double> values) {
    return Tensor::Of<double>({2, 2}, values);
  };
  const Tensor x = doubles({0, 1, std::log(3.0), 1});
  EXPECT_TRUE(Equals(Op{"Softmax", {{"axis", 0}}}({x}), doubles({0.25, 0.5, 0.75, 0.5}), 1e-15));
  EXPECT_TRUE(Equals(Op{"LogSoftmax"}({x}), Of("Log", {Of("Softmax", {x})}), 1e-14));
  EXPECT_TRUE(Equals(Op{"Gelu"}({doubles({0, 1, -1, 40})}),
                     doubles({0, 0.8413447460685429, -0.15865525393145707, 40}), 1e-15));
  EXPECT_TRUE(
      Equals(Op{"LpNormalization"}({doubles({3, -4, 0, 0})}), doubles({0.6, -0.8, 0, 0}), 1e-15));
}

// For every x and y, Conv(x) . y = x . ConvTranspose(y).
TEST_F(LayersTest, ConvTransposeIsTheAdjointOfConv) {
  for (int trial = 0; trial < 30; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t rank = 1 + (trial % 3);
    const int64_t groups = Pick(1, 3);
    Shape kernel = {groups * Pick(1, 3), Pick(1, 7)};
    Shape image = {Pick(1, 2), groups * kernel[1]};
    IntList strides, dilations, pads(2 * rank), extra;
    for (int64_t& pad : pads) pad = Pick(0, 2);
    for (int i = 0; i < rank; ++i) {
      kernel.push_back(Pick(1, 3));
      image.push_back(Pick(5, rank == 1 ? 400 : 8));
      strides.push_back(Pick(1, 3));
      dilations.push_back(Pick(1, 2));
      extra.push_back(
          (image.back() + pads[i] + pads[rank + i] - ((kernel.back() - 1) * dilations[i]) - 1) %
          strides[i]);
    }
    Attributes attributes = {
        {"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
    const Tensor x = Random(image);
    const Tensor w = Random(kernel);
    const Tensor forward = Of("Conv", {x, w}, attributes);
    const Tensor y = Random(forward.shape());
    attributes.Set("output_padding", extra);
    const Tensor back = Of("ConvTranspose", {y, w}, attributes);
    ASSERT_EQ(back.shape(), image);
    EXPECT_NEAR(Dot(forward, y), Dot(x, back), 1e-3);
  }
}

TEST_F(LayersTest, ConvTransposeFindsItsPadding) {
  const auto spread = [](const std::string& name, const Attribute& value) {
    return Op{"ConvTranspose", {{"strides", IntList{2}}, {name, value}}}(
        {Floats({1, 1, 2}, {1, 10}), Floats({1, 1, 3}, {1, 2, 3}), Floats({1}, {100})});
  };
  EXPECT_TRUE(Equals(spread("auto_pad", "SAME_UPPER"), Floats({1, 1, 4}, {101, 102, 113, 120})));
  EXPECT_TRUE(Equals(spread("auto_pad", "SAME_LOWER"), Floats({1, 1, 4}, {102, 113, 120, 130})));
  EXPECT_TRUE(Equals(spread("output_shape", IntList{6}),
                     Floats({1, 1, 6}, {101, 102, 113, 120, 130, 100})));
  EXPECT_FAILS(spread("pads", IntList{3, 3}), "the size -1");
  EXPECT_FAILS(spread("output_padding", IntList{1, 1}), "1 entries");
}

TEST_F(LayersTest, MaxPoolGivesIndicesThatMaxUnpoolTakes) {
  const Tensor x = Floats({1, 2, 2, 3}, {1, 5, 2, 3, 4, 9, 7, 7, 0, 1, 2, 8});
  Attributes window = {{"kernel_shape", IntList{2, 2}}};
  ASSERT_OK_AND_ASSIGN(const auto outputs, (Op{"MaxPool", window}.Run({x}, 2)));
  EXPECT_TRUE(Equals(outputs[0], Floats({1, 2, 1, 2}, {5, 9, 7, 8})));
  EXPECT_TRUE(Equals(outputs[1], Ints({1, 2, 1, 2}, {1, 5, 6, 11})));
  EXPECT_TRUE(Equals(Op{"MaxPool", window}({As(DType::kInt8, x)}), As(DType::kInt8, outputs[0])));
  const Op unpool{"MaxUnpool", window};
  EXPECT_TRUE(Equals(unpool(outputs), Floats(x.shape(), {0, 5, 0, 0, 0, 9, 7, 0, 0, 0, 0, 8})));
  EXPECT_FAILS(unpool({outputs[0], Ints({1, 2, 1, 2}, {1, 5, 6, 12})}), "index 12");
  EXPECT_FAILS(unpool({outputs[0], outputs[1], List({1, 2, 2, 2})}), "at least [1,2,2,3]");
  window.Set("storage_order", 1);
  EXPECT_TRUE(Equals(Op{"MaxPool", window}.Run({x}, 2)->back(), Ints({1, 2, 1, 2}, {2, 5, 6, 11})));
}

TEST_F(LayersTest, LpPools) {
  const Tensor x = Floats({1, 1, 3}, {3, -4, 0});
  EXPECT_TRUE(Equals(Op{"LpPool", {{"kernel_shape", IntList{2}}, {"pads", IntList{1, 0}}}}({x}),
                     Floats({1, 1, 3}, {3, 5, 4}), kTolerance));
  EXPECT_TRUE(Equals(Op{"GlobalLpPool", {{"p", 1}}}({x}), Floats({1, 1, 1}, {7}), kTolerance));
}

TEST_F(LayersTest, NormalizationsByChannelAreLayerNormalizationsOfOtherShapes) {
  const Tensor x = Random({2, 6, 5});
  const Tensor scale = Random({6});
  const Tensor bias = Random({6});
  const auto normalize = [](const Tensor& rows) {
    return Op{"LayerNormalization"}.Run({rows, Tensor::Scalar(1.0f)}, 3).value();
  };
  const auto finish = [&](const Tensor& y) {
    return Of("Add", {Of("Mul", {y.View(x.shape()), scale.View({6, 1})}), bias.View({6, 1})});
  };
  EXPECT_TRUE(
      Equals(Op{"InstanceNormalization"}({x, scale, bias}), finish(normalize(x)[0]), kTolerance));
  EXPECT_TRUE(Equals(Op{"GroupNormalization", {{"num_groups", 2}}}({x, scale, bias}),
                     finish(normalize(x.View({4, 15}))[0]), kTolerance));

  const Attributes swap = {{"perm", IntList{1, 0, 2}}};
  const std::vector<Tensor> batch = normalize(Of("Transpose", {x}, swap).View({6, 10}));
  const Tensor old = Random({6});
  const Op training{"BatchNormalization", {{"training_mode", 1}, {"momentum", 0.75f}}};
  ASSERT_OK_AND_ASSIGN(const auto outputs, training.Run({x, scale, bias, old, old}, 3));
  EXPECT_TRUE(
      Equals(outputs[0], finish(Of("Transpose", {batch[0].View({6, 2, 5})}, swap)), kTolerance));
  for (int64_t c = 0; c < 6; ++c) {
    const double variance = std::pow(At(batch[2], {c, 0}), -2) - 1e-5;
    EXPECT_NEAR(At(outputs[1], {c}), (0.75 * At(old, {c})) + (At(batch[1], {c, 0}) / 4), 1e-6);
    EXPECT_NEAR(At(outputs[2], {c}), (0.75 * At(old, {c})) + (variance / 4), 1e-6);
  }
  EXPECT_FAILS((Op{"GroupNormalization", {{"num_groups", 4}}}({x, scale, bias})), "4 groups");
  EXPECT_FAILS(Op{"InstanceNormalization"}({x, scale, Random({5})}), "6 channels");
}

TEST_F(LayersTest, NormalizationsByMagnitude) {
  const Tensor x = Floats({1, 3, 1}, {1, -2, 3});
  EXPECT_TRUE(Equals(Op{"LRN", {{"size", 2}, {"alpha", 2.0f}, {"beta", 1.0f}}}({x}),
                     Floats(x.shape(), {1.0f / 6, -2.0f / 14, 0.3f}), kTolerance));
  EXPECT_TRUE(Equals(Op{"LpNormalization", {{"axis", 1}, {"p", 1}}}({x}),
                     Floats(x.shape(), {1.0f / 6, -2.0f / 6, 0.5f}), kTolerance));
  const Op rms{"RMSNormalization", {{"axis", 1}, {"epsilon", 13.0f / 3}}};
  EXPECT_TRUE(
      Equals(rms({x, Floats({3, 1}, {3, 6, 9})}), Floats(x.shape(), {1, -4, 9}), kTolerance));
  EXPECT_TRUE(Equals(rms({x, Tensor::Scalar(3.0f)}), x, kTolerance));
}

TEST_F(LayersTest, EmptyBatchesStayEmpty) {
  const Tensor x = Random({0, 2, 3});
  const Tensor two = Random({2});
  EXPECT_TRUE(Equals(Op{"InstanceNormalization"}({x, two, two}), x));
  EXPECT_TRUE(Equals(Op{"LRN", {{"size", 3}}}({x}), x));
  EXPECT_TRUE(Equals(Op{"LpNormalization", {{"axis", 0}}}({x}), x));
  EXPECT_TRUE(Equals(Op{"ConvTranspose"}({x, Random({2, 2, 1})}), x));
  EXPECT_TRUE(Equals(Op{"MaxPool", {{"kernel_shape", IntList{1}}}}.Run({x}, 2)->front(), x));
  EXPECT_TRUE(Equals(Op{"RNN"}({x, Random({1, 4, 3}), Random({1, 4, 4})}), Random({0, 1, 2, 4})));
}

// One step of one sequence in one direction, as ONNX's documentation gives it. `inputs` are the
// node's, with the time first.
void NaiveStep(const std::string& op, const std::vector<Tensor>& inputs, int64_t d, int64_t b,
               int64_t time, std::vector<double>& h, std::vector<double>& c) {
  const int64_t hidden = std::ssize(h);
  const auto gate = [&](int64_t number, int64_t i, const std::vector<double>& state) {
    const int64_t row = (number * hidden) + i;
    double sum = At(inputs[3], {d, row}) + At(inputs[3], {d, inputs[1].dim(1) + row});
    for (int64_t k = 0; k < inputs[0].dim(2); ++k) {
      sum += At(inputs[0], {time, b, k}) * At(inputs[1], {d, row, k});
    }
    for (int64_t k = 0; k < hidden; ++k) sum += state[k] * At(inputs[2], {d, row, k});
    return sum;
  };
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  const std::vector<double> old = h;
  std::vector<double> reset = h;
  for (int64_t i = 0; i < hidden && op == "GRU"; ++i) reset[i] *= logistic(gate(1, i, old));
  for (int64_t i = 0; i < hidden; ++i) {
    if (op == "RNN") {
      h[i] = std::tanh(gate(0, i, old));
    } else if (op == "GRU") {
      h[i] = std::lerp(std::tanh(gate(2, i, reset)), old[i], logistic(gate(0, i, old)));
    } else {
      const auto open = [&](int64_t number) {
        return logistic(gate(number, i, old) + (At(inputs[7], {d, (number * hidden) + i}) * c[i]));
      };
      c[i] = (open(2) * c[i]) + (open(0) * std::tanh(gate(3, i, old)));
      h[i] = open(1) * std::tanh(c[i]);
    }
  }
}

TEST_F(LayersTest, RecurrentLayersWalkEachSequenceBothWaysInEitherLayout) {
  constexpr int64_t kHidden = 9;
  for (const auto& [op, gates] :
       {std::pair<std::string, int64_t>{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}}) {
    SCOPED_TRACE(op);
    const int64_t width = gates * kHidden;
    const Shape state = {2, 3, kHidden};
    std::vector<Tensor> inputs = {Random({4, 3, 5}),
                                  Random({2, width, 5}),
                                  Random({2, width, kHidden}),
                                  Random({2, 2 * width}),
                                  Tensor::Of<int32_t>({3}, {4, 1, 3}),
                                  Random(state),
                                  Random(state),
                                  Random({2, 3 * kHidden})};
    const auto after = [&](int64_t d, int64_t b, int64_t steps, int64_t i, bool cell) {
      std::vector<double> h, c;
      for (int64_t k = 0; k < kHidden; ++k) {
        h.push_back(At(inputs[5], {d, b, k}));
        c.push_back(At(inputs[6], {d, b, k}));
      }
      const int64_t length = inputs[4].data<int32_t>()[b];
      for (int64_t step = 0; step < std::min(steps, length); ++step) {
        NaiveStep(op, inputs, d, b, d == 0 ? step : length - 1 - step, h, c);
      }
      return static_cast<float>(cell ? c[i] : h[i]);
    };
    std::vector<Tensor> expected = {Tabulate({4, 2, 3, kHidden}, [&](const Shape& i) {
      const int64_t left = inputs[4].data<int32_t>()[i[2]] - i[0];
      return left <= 0 ? 0 : after(i[1], i[2], i[1] == 0 ? i[0] + 1 : left, i[3], false);
    })};
    for (const bool cell : {false, true}) {
      expected.push_back(
          Tabulate(state, [&](const Shape& i) { return after(i[0], i[1], 4, i[2], cell); }));
    }
    const int count = op == "LSTM" ? 3 : 2;
    for (const int64_t layout : {0, 1}) {
      const auto lay_out = [&](const Tensor& x) {
        const IntList order = x.rank() == 4 ? IntList{2, 0, 1, 3} : IntList{1, 0, 2};
        return layout == 0 ? x : Of("Transpose", {x}, {{"perm", order}});
      };
      std::vector<Tensor> given = inputs;
      for (const int i : {0, 5, 6}) given[i] = lay_out(given[i]);
      given.resize(op == "LSTM" ? 8 : 6);
      const Op layer{op, {{"direction", "bidirectional"}, {"layout", layout}}};
      ASSERT_OK_AND_ASSIGN(const auto outputs, layer.Run(given, count));
      for (int i = 0; i < count; ++i)
        EXPECT_TRUE(Equals(outputs[i], lay_out(expected[i]), kTolerance)) << i;
    }
  }
}

TEST_F(LayersTest, RecurrentLayersRefuseBadInput) {
  const Tensor x = Random({4, 2, 3});
  const Tensor w = Random({1, 5, 3});
  const Tensor r = Random({1, 5, 5});
  EXPECT_FAILS(Op{"LSTM"}({x, w, r}), "W is [1,5,3], but must be [1,20,3]");
  EXPECT_FAILS(Op{"RNN"}({x, w, r, Tensor(), Tensor::Of<int32_t>({2}, {1, 5})}),
               "has 5, but X has 4");
  EXPECT_FAILS((Op{"RNN", {{"hidden_size", 4}}}({x, w, r})), "hidden_size");
  EXPECT_FAILS((Op{"RNN", {{"direction", "up"}}}({x, w, r})), "bidirectional");
  EXPECT_FAILS((Op{"RNN", {{"activations", std::vector<std::string>{"Cos"}}}}({x, w, r})),
               "\"Cos\"");
}

}  // namespace
}  // namespace weft::testing
