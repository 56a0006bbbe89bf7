#include "core/kernels/float_loops.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace weft::kernels {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kGuard = 12345;

// Special values, then random ones of many magnitudes.
std::vector<float> Samples(unsigned seed) {
  std::vector<float> values = {0,  -0.0f, 1,    -1,   0.5f,  -2.5f,  kInf,   -kInf, kNan,
                               20, -20,   -100, 88.f, 1e30f, -1e30f, 1e-30f, 3e38f, -3e38f};
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> unit(-1, 1);
  while (values.size() < 301) values.push_back(std::ldexp(unit(random), (random() % 14) - 6));
  std::shuffle(values.begin(), values.end(), random);
  return values;
}

::testing::AssertionResult Close(float actual, double exact, double relative) {
  const auto expected = static_cast<float>(exact);
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) {
    return ::testing::AssertionSuccess();
  }
  if (std::isfinite(expected) &&
      std::abs(actual - exact) <= relative * std::max(std::abs(exact), 1e-30)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << actual << " is not " << exact;
}

class FloatLoopsTest : public ::testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    loops_ = FloatLoopsFor(GetParam());
    if (loops_ == nullptr) GTEST_SKIP() << "this processor lacks the instructions";
  }

  const FloatLoops* loops_ = nullptr;
};

TEST_P(FloatLoopsTest, FunctionsMatchTheCLibraryWhereverAnElementLies) {
  const struct {
    const char* name;
    RowLoop loop;
    double (*exact)(double);
    double tolerance;
  } cases[] = {
      {"negate", loops_->negate, [](double x) { return -x; }, 0},
      {"abs", loops_->abs, std::fabs, 0},
      {"square", loops_->square, [](double x) { return x * x; }, 0},
      {"cube", loops_->cube, [](double x) { return x * x * x; }, 2e-7},
      {"sqrt", loops_->sqrt, std::sqrt, 0},
      {"reciprocal", loops_->reciprocal, [](double x) { return 1 / x; }, 0},
      {"floor", loops_->floor, std::floor, 0},
      {"ceil", loops_->ceil, std::ceil, 0},
      {"round", loops_->round, std::nearbyint, 0},
      {"softplus", loops_->softplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); },
       1e-6},
      {"hard_swish", loops_->hard_swish,
       [](double x) { return x * std::clamp((x / 6) + 0.5, 0.0, 1.0); }, 1e-6},
      {"relu", loops_->relu, [](double x) { return x < 0 ? 0 : x; }, 0},
      {"exp", loops_->exp, std::exp, 1e-6},
      {"log", loops_->log, std::log, 1e-6},
      {"erf", loops_->erf, std::erf, 1e-6},
      {"tanh", loops_->tanh, std::tanh, 1e-6},
      {"sigmoid", loops_->sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 1e-6},
      {"sin", loops_->sin, std::sin, 1e-6},
      {"cos", loops_->cos, std::cos, 1e-6},
  };
  const std::vector<float> x = Samples(1);
  for (const auto& [name, loop, exact, tolerance] : cases) {
    std::vector<float> y = x;
    y.push_back(kGuard);
    const Operand in_place = {y.data(), 1};
    loop(&in_place, y.data(), x.size());
    EXPECT_EQ(y.back(), kGuard) << name;
    for (size_t i = 0; i < x.size(); ++i) {
      EXPECT_TRUE(Close(y[i], exact(x[i]), tolerance)) << name << " of " << x[i];
      float alone;
      const Operand one = {&x[i], 1};
      loop(&one, &alone, 1);
      EXPECT_TRUE(Close(alone, y[i], 0)) << name << " of " << x[i] << " alone";
    }
  }
}

TEST_P(FloatLoopsTest, OperationsTakeEitherOperandAsAScalar) {
  const std::pair<RowLoop, float (*)(float, float)> cases[] = {
      {loops_->add, [](float a, float b) { return a + b; }},
      {loops_->subtract, [](float a, float b) { return a - b; }},
      {loops_->multiply, [](float a, float b) { return a * b; }},
      {loops_->divide, [](float a, float b) { return a / b; }},
      {loops_->min, [](float a, float b) { return std::isnan(b) ? b : std::min(a, b); }},
      {loops_->max, [](float a, float b) { return std::isnan(b) ? b : std::max(a, b); }},
      {loops_->leaky_relu, [](float a, float b) { return a < 0 ? a * b : a; }},
  };
  const std::vector<float> a = Samples(2);
  const std::vector<float> b = Samples(3);
  for (const auto& [loop, exact] : cases) {
    for (const int64_t count : {1, 3, 4, 8, 15, 16, 17, 301}) {
      for (int steps = 0; steps < 4; ++steps) {
        const Operand in[] = {{a.data(), steps & 1}, {b.data(), steps >> 1}};
        std::vector<float> out(count + 1, kGuard);
        loop(in, out.data(), count);
        EXPECT_EQ(out.back(), kGuard);
        for (int64_t i = 0; i < count; ++i) {
          ASSERT_TRUE(Close(out[i], exact(a[i * in[0].step], b[i * in[1].step]), 0));
        }
      }
    }
  }
}

TEST_P(FloatLoopsTest, ClipsFindsNansAndSelects) {
  const std::vector<float> a = Samples(4);
  const std::vector<float> b = Samples(5);
  const float bounds[] = {-1, 2};
  std::vector<float> out(a.size());
  std::vector<uint8_t> flags(a.size());
  const Operand operands[] = {{a.data(), 1}, {&bounds[0], 0}, {&bounds[1], 0}};
  loops_->clip(operands, out.data(), a.size());
  loops_->is_nan(operands, flags.data(), a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    EXPECT_TRUE(Close(out[i], std::clamp(a[i], -1.0f, 2.0f), 0));
    EXPECT_EQ(flags[i], std::isnan(a[i]));
    flags[i] = (i + 1) % 3;  // Any byte but 0 is true.
  }
  for (int steps = 0; steps < 8; ++steps) {
    const Operand in[] = {
        {flags.data(), steps & 1}, {a.data(), (steps >> 1) & 1}, {b.data(), steps >> 2}};
    loops_->select(in, out.data(), a.size());
    for (size_t i = 0; i < a.size(); ++i) {
      const float expected = flags[i * in[0].step] ? a[i * in[1].step] : b[i * in[2].step];
      ASSERT_TRUE(Close(out[i], expected, 0));
    }
  }
}

TEST_P(FloatLoopsTest, ComparesEitherOperandAsAScalar) {
  const std::pair<RowLoop, bool (*)(float, float)> cases[] = {
      {loops_->equal, [](float a, float b) { return a == b; }},
      {loops_->less, [](float a, float b) { return a < b; }},
      {loops_->less_equal, [](float a, float b) { return a <= b; }},
      {loops_->greater, [](float a, float b) { return a > b; }},
      {loops_->greater_equal, [](float a, float b) { return a >= b; }},
  };
  const std::vector<float> a = Samples(6);
  std::vector<float> b = a;
  std::reverse(b.begin(), b.begin() + 200);
  std::vector<uint8_t> out(a.size());
  for (const auto& [loop, exact] : cases) {
    for (int steps = 0; steps < 4; ++steps) {
      const Operand in[] = {{a.data(), steps & 1}, {b.data(), steps >> 1}};
      loop(in, out.data(), a.size());
      for (size_t i = 0; i < a.size(); ++i) {
        ASSERT_EQ(out[i], exact(a[i * in[0].step], b[i * in[1].step]));
      }
    }
  }
}

TEST_P(FloatLoopsTest, ConvertsHalvesToTheNearest) {
  const struct {
    RowLoop narrow, widen;
    int fraction_bits, least_exponent;
    float largest;
  } types[] = {{loops_->to_float16, loops_->from_float16, 10, -14, 65504},
               {loops_->to_bfloat16, loops_->from_bfloat16, 7, -126, 3.39e38f}};
  std::vector<float> x = Samples(7);
  x.insert(x.begin(), {2049, 2051, 257, 259, 1e-7f});  // Ties, and a subnormal.
  std::vector<uint16_t> halves(x.size());
  std::vector<float> y(x.size());
  for (const auto& type : types) {
    const Operand in[] = {{x.data(), 1}, {halves.data(), 1}};
    type.narrow(&in[0], halves.data(), x.size());
    type.widen(&in[1], y.data(), x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      double exact = x[i];
      if (std::isnormal(exact)) {
        const int unit = std::max(std::ilogb(exact), type.least_exponent) - type.fraction_bits;
        exact = std::ldexp(std::nearbyint(std::ldexp(exact, -unit)), unit);
      }
      EXPECT_TRUE(Close(y[i], std::abs(exact) > type.largest ? exact * kInf : exact, 0)) << x[i];
    }
  }
}

float Fold(FoldLoop loop, const std::vector<float>& x) {
  float result;
  loop(x.data(), x.size(), &result);
  return result;
}

TEST_P(FloatLoopsTest, FoldsSeeEveryElement) {
  EXPECT_EQ(Fold(loops_->fold_sum, {}), 0);
  EXPECT_EQ(Fold(loops_->fold_product, {}), 1);
  EXPECT_EQ(Fold(loops_->fold_min, {}), kInf);
  EXPECT_EQ(Fold(loops_->fold_max, {}), -kInf);
  for (const int count : {2, 7, 16, 49, 64, 150}) {
    for (int i = 0; i < count; ++i) {
      std::vector<float> x(count, 1);
      x[i] = 5;
      ASSERT_EQ(Fold(loops_->fold_sum, x), count + 4);
      ASSERT_EQ(Fold(loops_->fold_product, x), 5);
      ASSERT_EQ(Fold(loops_->fold_max, x), 5);
      ASSERT_EQ(Fold(loops_->fold_min, x), 1);
      x[i] = kNan;
      ASSERT_TRUE(std::isnan(Fold(loops_->fold_min, x)));
      ASSERT_TRUE(std::isnan(Fold(loops_->fold_max, x)));
    }
  }
}

TEST_P(FloatLoopsTest, ALongSumStaysAccurate) {
  EXPECT_TRUE(Close(Fold(loops_->fold_sum, std::vector<float>(3'000'001, 0.1f)), 300'000.1, 1e-5));
}

TEST_P(FloatLoopsTest, TransposesPartOfAMatrix) {
  constexpr int kStride = 40;
  std::vector<float> in(kStride * kStride);
  std::iota(in.begin(), in.end(), 0.0f);
  for (const int rows : {1, 16, 35}) {
    for (const int columns : {3, 32, 37}) {
      std::vector<float> out(in.size(), kGuard);
      loops_->transpose(in.data(), kStride, out.data(), kStride, rows, columns);
      for (int i = 0; i < out.size(); ++i) {
        const int r = i / kStride;
        const int c = i % kStride;
        ASSERT_EQ(out[i], r < rows && c < columns ? in[(c * kStride) + r] : kGuard);
      }
    }
  }
}

std::string SetName(const ::testing::TestParamInfo<InstructionSet>& info) {
  return std::vector{"Baseline", "Avx2", "Avx512"}[info.index];
}

INSTANTIATE_TEST_SUITE_P(, FloatLoopsTest,
                         ::testing::Values(InstructionSet::kBaseline, InstructionSet::kAvx2,
                                           InstructionSet::kAvx512),
                         SetName);

}  // namespace
}  // namespace weft::kernels
