// The quantised operators, against plain loops and against the same work in floats.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/base/thread_pool.h"
#include "core/graph/rewrite/optimize.h"
#include "core/kernels/dnn/testing.h"
#include "core/kernels/quantized/packed_matrices.h"

namespace weft::testing {
namespace {

using enum DType;

constexpr char kMicrosoft[] = "com.microsoft";

Tensor Real(const Tensor& x) { return As(kFloat32, x); }

Tensor Minus(const Tensor& x, const Tensor& zero_point) {
  return Op{"Sub"}({Real(x), Real(zero_point)}).value();
}

Tensor Times(const Tensor& a, const Tensor& b) { return Op{"Mul"}({a, b}).value(); }

// Checks a result with all but the first input as constants, and with none.
void ExpectEitherWay(const Op& op, const std::vector<Tensor>& inputs, const Tensor& expected,
                     double tolerance = 0) {
  EXPECT_TRUE(Equals(op(inputs), expected, tolerance));
  EXPECT_TRUE(Equals(RunWithWeights(op, inputs), expected, tolerance)) << "with constants";
}

class QuantizedTest : public ::testing::Test {
 protected:
  int64_t Pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }

  DType PickType() { return Pick(0, 1) == 0 ? kInt8 : kUint8; }

  Tensor Levels(DType dtype, Shape shape) {
    Tensor levels = Tensor::Allocate(dtype, std::move(shape)).value();
    for (std::byte& byte : levels.mutable_bytes()) byte = static_cast<std::byte>(random_());
    return levels;
  }

  Tensor Scales(Shape shape) { return RandomFloats(std::move(shape), random_, 0.002, 0.02); }

  // Powers of two, which round nothing.
  Tensor ExactScales(Shape shape) {
    return Tabulate(std::move(shape), [&](const Shape&) { return std::ldexp(1.0f, Pick(-6, -4)); });
  }

  std::mt19937 random_{3};
  ThreadPool pool_{3, "test"};
  ScopedTeam team_{&pool_};
};

TEST_F(QuantizedTest, QuantizeRoundsToEvenAndSaturates) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Tensor x = Floats({8}, {1, 3, -1, 5.2, 1e9, -kInfinity, kInfinity, std::nanf("")});
  const Tensor two = Tensor::Scalar(2.0f);
  EXPECT_TRUE(Equals(Op{"QuantizeLinear"}({x, two}),
                     Tensor::Of<uint8_t>({8}, {0, 2, 0, 3, 255, 0, 255, 0})));
  EXPECT_TRUE(Equals(Op{"QuantizeLinear"}({x, two, Tensor::Scalar<int8_t>(-3)}),
                     Tensor::Of<int8_t>({8}, {-3, -1, -3, 0, 127, -128, 127, -128})));
  EXPECT_TRUE(Equals(Op{"QuantizeLinear", {{"output_dtype", 5}}}({x, two}),
                     Tensor::Of<int16_t>({8}, {0, 2, 0, 3, 32767, -32768, 32767, -32768})));
  EXPECT_TRUE(Equals(Op{"DequantizeLinear"}(
                         {Tensor::Of<int32_t>({1}, {INT32_MIN}), two, Tensor::Scalar<int32_t>(1)}),
                     Floats({1}, {-0x1p32f})));
}

TEST_F(QuantizedTest, FloatsAndScalesMayDifferInType) {
  const Tensor x = Floats({2}, {-4, 6});
  const Tensor levels = Tensor::Of<int8_t>({2}, {-2, 3});
  const Tensor two = Tensor::Scalar(2.0f);
  const Tensor half_two = As(kFloat16, two);
  EXPECT_TRUE(Equals(Op{"QuantizeLinear", {{"output_dtype", 3}}}({As(kBfloat16, x), two}), levels));
  EXPECT_TRUE(Equals(Op{"DequantizeLinear"}({levels, half_two}), As(kFloat16, x)));
  EXPECT_TRUE(Equals(Op{"DequantizeLinear", {{"output_dtype", 1}}}({levels, half_two}), x));
  EXPECT_TRUE(
      Equals(Op{"DequantizeLinear", {{"output_dtype", 10}}}({levels, two}), As(kFloat16, x)));
}

TEST_F(QuantizedTest, EachGranularityMakesTheRoundTrip) {
  for (int trial = 0; trial < 80; ++trial) {
    SCOPED_TRACE(trial);
    Shape shape = RandomShape(random_, 3);
    shape.insert(shape.begin(), Pick(2, 5));
    const DType dtype = std::array{kInt8, kUint8, kInt16, kUint16}[trial % 4];
    const int64_t axis = Pick(0, std::ssize(shape) - 1);
    const int64_t block = Pick(0, 3);
    Shape sizes = block == 0 ? Shape{shape[axis]} : shape;
    if (block != 0) sizes[axis] = (shape[axis] + block - 1) / block;
    const Tensor levels = Levels(dtype, shape);
    const Tensor scale = Scales(sizes);
    const Tensor zero = Levels(dtype, sizes);
    const Tensor real_levels = Real(levels);
    const Tensor real_zero = Real(zero);
    const Tensor floats = Tabulate(shape, [&](const Shape& index) {
      Shape entry = block == 0 ? Shape{index[axis]} : index;
      if (block != 0) entry[axis] /= block;
      return (At(real_levels, index) - At(real_zero, entry)) * At(scale, entry);
    });
    const Attributes attributes = {{"axis", axis}, {"block_size", block}};
    EXPECT_TRUE(Equals(Op{"DequantizeLinear", attributes}({levels, scale, zero}), floats));
    EXPECT_TRUE(Equals(Op{"QuantizeLinear", attributes}({floats, scale, zero}), levels));
  }
}

TEST_F(QuantizedTest, DynamicQuantizationSpansTheInputAndZero) {
  const Op op{"DynamicQuantizeLinear"};
  Tensor x = RandomFloats({100'001}, random_);
  x.mutable_data<float>()[0] = -5;
  x.mutable_data<float>()[100'000] = 122.5;
  ASSERT_OK_AND_ASSIGN(const auto outputs, op.Run({x}, 3));
  EXPECT_TRUE(Equals(outputs[1], Tensor::Scalar(0.5f)));
  EXPECT_TRUE(Equals(outputs[2], Tensor::Scalar<uint8_t>(10)));
  EXPECT_TRUE(Equals(Op{"QuantizeLinear"}({x, outputs[1], outputs[2]}), outputs[0]));
  EXPECT_TRUE(Equals(op({Floats({2}, {-255, -55})}), Tensor::Of<uint8_t>({2}, {0, 200})));
  EXPECT_TRUE(Equals(op({Floats({2}, {0, 0})}), Tensor::Of<uint8_t>({2}, {0, 0})));
  EXPECT_TRUE(Equals(op({Iota({0, 2})}), Levels(kUint8, {0, 2})));
}

TEST_F(QuantizedTest, BothLoopsAreExactWhereByteProductsWouldSaturate) {
  using quantized::PackedMatrices;
  constexpr int kDepth = 301;
  const Tensor b = Tensor::Of<int8_t>({kDepth, 17}, std::vector<int8_t>(kDepth * 17, -128));
  ASSERT_OK_AND_ASSIGN(const auto packed,
                       PackedMatrices::Pack(b, 1, kDepth, 17, false, SystemAllocator()));
  const std::vector<int16_t> a(7 * (kDepth + 1), 255);
  quantized::CentredRows rows{a.data(), 7};
  rows.Sum(kDepth);
  const std::vector<int32_t> zero_points(17, 127);
  for (const auto loop : {PackedMatrices::Loop::kFastest, PackedMatrices::Loop::kPortable}) {
    quantized::Tile tile;
    packed.Multiply(rows, 0, 0, zero_points.data(), tile, loop);
    for (int i = 0; i < 7; ++i) {
      EXPECT_EQ(std::count(tile.sums[i], tile.sums[i] + 17, -255 * 255 * kDepth), 17);
    }
  }
}

TEST_F(QuantizedTest, IntegerProductsAreExact) {
  const std::pair<Shape, Shape> cases[] = {
      {{1, 67}, {67, 200}},       {{101, 33}, {33, 130}}, {{2, 3, 9}, {9, 5}},
      {{2, 1, 7, 4}, {3, 4, 70}}, {{5, 4}, {2, 4, 3}},    {{2, 5, 4}, {1, 1, 4, 3}},
      {{6}, {2, 6, 3}},           {{2, 3, 6}, {6}},       {{3, 0}, {0, 4}},
      {{0, 3}, {3, 4}},           {{2, 3}, {3, 0}},       {{0, 2, 3}, {0, 3, 2}}};
  for (int trial = 0; trial < 4 * std::ssize(cases); ++trial) {
    SCOPED_TRACE(trial);
    const auto& [left, right] = cases[trial / 4];
    Shape rows = left;
    rows.back() = 1;
    Shape columns = right;
    columns[std::max<size_t>(right.size(), 2) - 2] = 1;
    const Tensor a = Levels(PickType(), left);
    const Tensor b = Levels(PickType(), right);
    const Tensor a_zero = Levels(a.dtype(), trial % 2 == 0 ? Shape{} : rows);
    const Tensor b_zero = Levels(b.dtype(), trial % 4 < 2 ? Shape{} : columns);
    ASSERT_OK_AND_ASSIGN(const Tensor sums, Op{"MatMul"}({Minus(a, a_zero), Minus(b, b_zero)}));
    ExpectEitherWay({"MatMulInteger"}, {a, b, a_zero, b_zero}, As(kInt32, sums));

    const Tensor a_scale = ExactScales(a_zero.shape());
    const Tensor b_scale = ExactScales(b_zero.shape());
    const Tensor y_scale = Tensor::Scalar(1.0f);
    const Tensor y_zero = Levels(PickType(), {});
    ASSERT_OK_AND_ASSIGN(const Tensor y,
                         Op{"MatMul"}({As(kFloat64, Times(Minus(a, a_zero), a_scale)),
                                       As(kFloat64, Times(Minus(b, b_zero), b_scale))}));
    ExpectEitherWay({"QLinearMatMul"}, {a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero},
                    Op{"QuantizeLinear"}({Real(y), y_scale, y_zero}).value());
  }
}

TEST_F(QuantizedTest, IntegerConvolutionsAreExact) {
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t rank = 1 + (trial % 3);
    const int64_t groups = Pick(1, 3);
    const int64_t filters = groups * (trial % 8 == 0 ? 70 : Pick(1, 4));
    Shape kernel = {filters, Pick(0, 3)};
    Shape image = {Pick(1, 2), groups * kernel[1]};
    Shape each = {filters, 1};
    IntList strides, dilations, pads(2 * rank);
    for (int i = 0; i < rank; ++i) {
      kernel.push_back(Pick(1, 3));
      image.push_back(Pick(5, rank == 3 ? 6 : 12));
      each.push_back(1);
      strides.push_back(Pick(1, 2));
      dilations.push_back(Pick(1, 2));
    }
    for (int64_t& pad : pads) pad = Pick(0, 2);
    const Attributes attributes = {
        {"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
    const Tensor x = Levels(PickType(), image);
    const Tensor w = Levels(PickType(), kernel);
    const Tensor x_zero = Levels(x.dtype(), {});
    const Tensor w_zero = Levels(w.dtype(), {filters});
    const Op conv{"Conv", attributes};
    const Tensor centred = Minus(w, w_zero.View(each));
    ExpectEitherWay({"ConvInteger", attributes}, {x, w, x_zero, w_zero},
                    As(kInt32, conv({Minus(x, x_zero), centred}).value()));

    const Tensor one = Tensor::Scalar(1.0f);
    const Tensor w_scale = ExactScales({filters});
    const Tensor bias = As(kInt32, Levels(kInt8, {filters}));
    const Tensor y_scale = Tensor::Scalar(16.0f);
    const Tensor y_zero = Levels(PickType(), {});
    ASSERT_OK_AND_ASSIGN(const Tensor y, conv({Minus(x, x_zero), Times(centred, w_scale.View(each)),
                                               Times(Real(bias), w_scale)}));
    ExpectEitherWay({"QLinearConv", attributes},
                    {x, one, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias},
                    Op{"QuantizeLinear"}({y, y_scale, y_zero}).value());
  }
}

TEST_F(QuantizedTest, DynamicQuantizeMatMulIsItsParts) {
  const Tensor a = RandomFloats({2, 3, 40}, random_);
  const Tensor b = Levels(kInt8, {40, 70});
  const Tensor scale = Scales({70});
  const Tensor zero = Levels(kInt8, {70});
  const Tensor bias = RandomFloats({70}, random_);
  ASSERT_OK_AND_ASSIGN(const auto left, Op{"DynamicQuantizeLinear"}.Run({a}, 3));
  ASSERT_OK_AND_ASSIGN(const Tensor sums, Op{"MatMulInteger"}({left[0], b, left[2], zero}));
  ExpectEitherWay({"DynamicQuantizeMatMul", {}, 1, kMicrosoft}, {a, b, scale, zero, bias},
                  Op{"Add"}({Times(Real(sums), Times(left[1], scale)), bias}).value(), 1e-6);
}

TEST_F(QuantizedTest, MatMulNBitsMultipliesByTheDequantizedWeights) {
  for (int trial = 0; trial < 36; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t bits = 2 << (trial % 3);
    const int64_t block = 16 << Pick(0, 2);
    const int64_t depth = Pick(1, 100);
    const int64_t columns = trial == 35 ? 450 : Pick(1, 70);
    const int64_t blocks = (depth + block - 1) / block;
    const Tensor b = Levels(kUint8, {columns, blocks, block * bits / 8});
    const Tensor scales = Scales({columns * blocks});
    const Tensor zeros = std::array{Tensor(), Levels(kUint8, {columns, ((blocks * bits) + 7) / 8}),
                                    RandomFloats({columns, blocks}, random_, 0, 4)}[trial / 3 % 3];
    const auto level = [&](const Tensor& packed, int64_t column, int64_t i) {
      const int byte = packed.data<uint8_t>()[(column * packed.size() / columns) + (i * bits / 8)];
      return static_cast<float>((byte >> (i * bits % 8)) % (1 << bits));
    };
    const Tensor weights = Tabulate({depth, columns}, [&](const Shape& i) {
      auto zero = static_cast<float>(1 << (bits - 1));
      if (zeros.dtype() == kUint8) zero = level(zeros, i[1], i[0] / block);
      if (zeros.dtype() == kFloat32) zero = At(zeros, {i[1], i[0] / block});
      return (level(b, i[1], i[0]) - zero) * At(scales, {(i[1] * blocks) + (i[0] / block)});
    });
    const Tensor a = RandomFloats({std::array{1, 3, 0, 9}[trial / 9], 1, depth}, random_);
    const Tensor bias = RandomFloats({columns}, random_);
    ExpectEitherWay({"MatMulNBits",
                     {{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", block}},
                     1,
                     kMicrosoft},
                    {a, b, scales, zeros, Tensor(), bias},
                    Op{"Add"}({Op{"MatMul"}({a, weights}).value(), bias}).value(), 5e-5);
  }
}

TEST_F(QuantizedTest, BadInputGetsAClearError) {
  const Tensor x = Iota({2, 3});
  const Tensor q = Levels(kUint8, {2, 3});
  const Tensor b = Levels(kInt8, {3, 4});
  EXPECT_FAILS(Op{"QuantizeLinear"}({x, Scales({2})}), "the scale is [2], but must be [3]");
  EXPECT_FAILS(Op{"QuantizeLinear"}({x, Scales({}), Levels(kInt8, {3})}), "the zero point is [3]");
  EXPECT_FAILS(Op{"QuantizeLinear"}({x, Scales({}), Scales({})}), "cannot quantise to float32");
  EXPECT_FAILS((Op{"QuantizeLinear", {{"output_dtype", 22}}}({x, Scales({})})), "22");
  EXPECT_FAILS((Op{"DequantizeLinear", {{"block_size", 2}}}({q, Scales({2, 3})})), "must be [2,2]");
  EXPECT_FAILS((Op{"DequantizeLinear", {{"axis", 2}}}({q, Scales({3})})), "axis 2");
  EXPECT_FAILS(Op{"DequantizeLinear"}({q, Scales({}), Levels(kInt8, {})}), "must be uint8");
  EXPECT_FAILS(Op{"MatMulInteger"}({q, q}), "cannot multiply [2,3] by [2,3]");
  EXPECT_FAILS(Op{"MatMulInteger"}({q, Iota({3, 4})}), "int8 or uint8");
  EXPECT_FAILS(Op{"MatMulInteger"}({q, b, Tensor(), Levels(kInt8, {3})}), "or be [4]");
  EXPECT_FAILS(Op{"MatMulInteger"}({q, b, Levels(kUint8, {0})}), "or be [2]");
  EXPECT_FAILS(Op{"ConvInteger"}({q.View({1, 2, 3}), b.View({4, 3, 1})}), "has 2 channels");
  const auto nbits = [&](int64_t bits, int64_t block, const Tensor& zeros, const Tensor& order) {
    return Op{
        "MatMulNBits", {{"K", 3}, {"N", 2}, {"bits", bits}, {"block_size", block}}, 1, kMicrosoft}(
        {x, Levels(kUint8, {2, 1, 8}), Scales({2}), zeros, order});
  };
  EXPECT_OK(nbits(4, 16, {}, {}).status());
  EXPECT_FAILS(nbits(3, 16, {}, {}), "bits is 3");
  EXPECT_FAILS(nbits(4, 24, {}, {}), "power of two");
  EXPECT_FAILS(nbits(8, 16, {}, {}), "call for [2,1,16]");
  EXPECT_FAILS(nbits(4, 16, q, {}), "zero_points is [2,3]");
  EXPECT_FAILS(nbits(4, 16, {}, Levels(kInt32, {3})), "g_idx");
}

class QuantizedFusionTest : public QuantizedTest {
 protected:
  ValueId Typed(ValueId id, DType dtype) {
    g_.graph.values[id].dtype = dtype;
    return id;
  }

  ValueId Activation(Shape shape) {
    const ValueId id = g_("DequantizeLinear", {g_.Feed(Levels(kUint8, shape)), g_.Scalar(0.01f),
                                               g_.Constant(Levels(kUint8, {}))});
    g_.graph.values[id].shape.emplace(shape.begin(), shape.end());
    return id;
  }

  // With a scale for each index along `axis`, or one in all if that is -1.
  ValueId Weights(const Shape& shape, int64_t axis) {
    const Shape sizes = axis < 0 ? Shape{} : Shape{shape[axis]};
    return g_("DequantizeLinear",
              {g_.Constant(Levels(kInt8, shape)), g_.Constant(Scales(sizes)),
               g_.Constant(Levels(kInt8, sizes))},
              {{"axis", axis}});
  }

  // Checks that optimising keeps `output` and adds no weights, and returns the operators left.
  std::string Fuse(ValueId output) {
    g_.graph.outputs = {output};
    Graph graph = g_.graph;
    EXPECT_OK(Optimize(graph, CatalogOf(BuiltinKernels())));
    EXPECT_LE(graph.weight_bytes(), g_.graph.weight_bytes());
    EXPECT_TRUE(Equals(EvaluateGraph(BuiltinKernels(), graph, g_.feeds).value()[0],
                       g_.Run().value(), 1e-4));
    g_ = {};
    std::string ops;
    for (const Node& node : graph.nodes) absl::StrAppend(&ops, ops.empty() ? "" : " ", node.op);
    return ops;
  }

  TestGraph g_;
};

TEST_F(QuantizedFusionTest, StaticFilesMultiplyIntegers) {
  EXPECT_EQ(Fuse(g_("Add", {g_.Weight({40}),
                            g_("MatMul", {Activation({2, 3, 40}), Weights({40, 40}, 1)})})),
            "QuantizedMatMul");
  EXPECT_EQ(Fuse(g_("Gemm", {Activation({3, 40}), Weights({30, 40}, 0), g_.Weight({30})},
                    {{"transB", 1}})),
            "QuantizedMatMul");
  EXPECT_EQ(Fuse(g_("Conv", {Activation({1, 8, 6, 6}), Weights({16, 8, 3, 3}, 0), g_.Weight({16})},
                    {{"pads", IntList{1, 1, 1, 1}}})),
            "QuantizedConv");
  EXPECT_EQ(Fuse(g_("Gather", {Weights({50, 40}, -1), g_.Feed(Ints({2}, {7, -1}))})),
            "Gather DequantizeLinear");
}

TEST_F(QuantizedFusionTest, OtherWeightsAreDequantizedInEachStep) {
  EXPECT_EQ(Fuse(g_("MatMul", {g_.Input({3, 40}), Weights({40, 40}, 1)})),
            "DequantizeLinear MatMul");
  const std::string both = "DequantizeLinear DequantizeLinear ";
  EXPECT_EQ(Fuse(g_("MatMul", {Activation({3, 40}), Weights({40, 40}, 0)})), both + "MatMul");
  EXPECT_EQ(Fuse(g_("Gemm", {Activation({3, 40}), Weights({40, 40}, 1)}, {{"alpha", 2.0f}})),
            both + "Gemm");
  EXPECT_EQ(Fuse(g_("Gather", {Weights({50, 40}, 0), g_.Feed(Ints({1}, {7}))})),
            "DequantizeLinear Gather");
}

TEST_F(QuantizedFusionTest, DynamicFilesScaleAsTheyMultiply) {
  const ValueId a = Typed(g_("DynamicQuantizeLinear", {g_.Input({3, 40})}), kUint8);
  const ValueId scale = g_.graph.AddValue({{.dtype = kFloat32}});
  const ValueId zero = g_.graph.AddValue({{.dtype = kUint8}});
  g_.graph.nodes.back().outputs = {a, scale, zero};
  const ValueId sums = Typed(g_("MatMulInteger", {a, g_.Constant(Levels(kInt8, {40, 30})), zero,
                                                  g_.Constant(Levels(kInt8, {30}))}),
                             kInt32);
  const ValueId y =
      g_("Mul", {g_("Cast", {sums}, {{"to", 1}}), g_("Mul", {scale, g_.Constant(Scales({30}))})});
  EXPECT_EQ(Fuse(g_("Add", {y, g_.Weight({30})})), "DynamicQuantizeLinear QuantizedMatMul");
}

}  // namespace
}  // namespace weft::testing
