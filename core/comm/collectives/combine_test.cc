#include "core/comm/collectives/combine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace weft::comm {
namespace {

using enum Reduction;

// Combines one value from each rank, at a length that takes both vector and scalar code.
template <typename T>
T Of(Reduction reduction, const std::vector<T>& values, DType dtype = kDTypeOf<T>) {
  constexpr int kCount = 67;
  std::vector<std::vector<T>> inputs;
  std::vector<const std::byte*> sources;
  for (const T value : values) {
    sources.push_back(reinterpret_cast<std::byte*>(inputs.emplace_back(kCount, value).data()));
  }
  std::vector<T>& out = inputs.back();
  Combine(reduction, dtype, sources, kCount, reinterpret_cast<std::byte*>(out.data()));
  EXPECT_TRUE(out.front() == out.back() || (std::isnan(out.front()) && std::isnan(out.back())));
  return out.front();
}

template <typename T>
class IntegerTest : public ::testing::Test {};
using Integers =
    ::testing::Types<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;
TYPED_TEST_SUITE(IntegerTest, Integers);

TYPED_TEST(IntegerTest, SumsAndProductsWrapButMeansDoNot) {
  using T = TypeParam;
  constexpr T kLeast = std::numeric_limits<T>::min();
  constexpr T kMost = std::numeric_limits<T>::max();
  EXPECT_EQ(Of<T>(kSum, {kMost, 1, 2}), kLeast + 2);
  EXPECT_EQ(Of<T>(kProduct, {kMost, kMost, 3}), 3);
  EXPECT_EQ(Of<T>(kMin, {1, kLeast, kMost}), kLeast);
  EXPECT_EQ(Of<T>(kMax, {1, kMost, kLeast}), kMost);
  EXPECT_EQ(Of<T>(kMean, {kMost, kMost, kMost - 1}), kMost - 1);
  EXPECT_EQ(Of<T>(kMean, {kLeast, kLeast, kLeast}), kLeast);
  if constexpr (std::is_signed_v<T>) {
    EXPECT_EQ(Of<T>(kMean, {-3, -4}), -3);
  }
}

template <typename T>
class FloatTest : public ::testing::Test {};
using Floats = ::testing::Types<float, double>;
TYPED_TEST_SUITE(FloatTest, Floats);

TYPED_TEST(FloatTest, RanksCombineInOrderAndANanOnAnyWins) {
  using T = TypeParam;
  EXPECT_EQ(Of<T>(kSum, {0x1p60, 1, -0x1p60, 3}), 3);
  EXPECT_EQ(Of<T>(kMean, {1, 2, 7}), T{10} / 3);
  EXPECT_EQ(Of<T>(kProduct, {-2, 3, 0.5}), -3);
  EXPECT_EQ(Of<T>(kMin, {1, -2, 3}), -2);
  EXPECT_EQ(Of<T>(kMax, {1, 3, -2}), 3);
  for (int rank = 0; rank < 3; ++rank) {
    std::vector<T> values = {1, 2, 3};
    values[rank] = NAN;
    EXPECT_TRUE(std::isnan(Of(kMin, values)));
    EXPECT_TRUE(std::isnan(Of(kMax, values)));
  }
}

TEST(CombineTest, BoolsAreLogical) {
  for (const Reduction any : {kSum, kMax}) {
    EXPECT_EQ(Of<uint8_t>(any, {1, 0, 255}, DType::kBool), 1);
    EXPECT_EQ(Of<uint8_t>(any, {0, 0, 0}, DType::kBool), 0);
  }
  for (const Reduction all : {kProduct, kMin}) {
    EXPECT_EQ(Of<uint8_t>(all, {16, 16, 2}, DType::kBool), 1);
    EXPECT_EQ(Of<uint8_t>(all, {1, 0, 1}, DType::kBool), 0);
  }
}

// A 16-bit float, from its definition.
class Half {
 public:
  explicit Half(int fraction_bits) : infinity_((0x7fff >> fraction_bits) << fraction_bits) {
    const int one = 1 << fraction_bits;
    const int bias = (0x7fff >> fraction_bits) / 2;
    for (int bits = 0; bits <= infinity_; ++bits) {
      const int exponent = bits / one;
      values_.push_back(std::ldexp((bits % one) + (exponent > 0 ? one : 0),
                                   std::max(exponent, 1) - bias - fraction_bits));
    }
  }

  float Widen(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    if (magnitude > infinity_) return NAN;
    const float value = magnitude == infinity_ ? INFINITY : static_cast<float>(values_[magnitude]);
    return bits == magnitude ? value : -value;
  }

  uint16_t Nearest(double value) const {
    const double magnitude = std::abs(value);
    auto bits = std::lower_bound(values_.begin(), values_.end() - 1, magnitude) - values_.begin();
    const double middle = bits > 0 ? (values_[bits - 1] + values_[bits]) / 2 : 0;
    if (magnitude < middle || (magnitude == middle && bits % 2 == 1)) --bits;
    return bits | (std::signbit(value) ? 0x8000 : 0);
  }

 private:
  const int infinity_;
  std::vector<double> values_;  // Of the magnitudes. The last is what overflows.
};

TEST(CombineTest, HalvesAreCombinedAsFloatsAndRoundedOnce) {
  constexpr int kCount = 1 << 16;
  std::mt19937 random(3);
  std::vector<uint16_t> a(kCount), b(kCount), c(kCount), out(kCount);
  for (int i = 0; i < kCount; ++i) {
    a[i] = i;
    b[i] = i ^ (random() & 0x87ff);  // Near enough for every bit to matter.
    c[i] = i % 2 == 0 ? 0x3c00 : random();
  }
  const std::byte* sources[] = {reinterpret_cast<std::byte*>(a.data()),
                                reinterpret_cast<std::byte*>(b.data()),
                                reinterpret_cast<std::byte*>(c.data())};
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    const Half half(dtype == DType::kFloat16 ? 10 : 7);
    for (const Reduction reduction : {kSum, kMean, kMin, kMax, kProduct}) {
      Combine(reduction, dtype, sources, kCount, reinterpret_cast<std::byte*>(out.data()));
      for (int i = 0; i < kCount; ++i) {
        const float x = half.Widen(a[i]), y = half.Widen(b[i]), z = half.Widen(c[i]);
        const float exact = reduction == kSum       ? x + y + z
                            : reduction == kMean    ? (x + y + z) / 3
                            : reduction == kProduct ? x * y * z
                            : reduction == kMin     ? std::min({x, y, z})
                                                    : std::max({x, y, z});
        if (std::isnan(exact) || std::isnan(x) || std::isnan(y) || std::isnan(z)) {
          ASSERT_TRUE(std::isnan(half.Widen(out[i]))) << NameOf(dtype) << " " << i;
        } else {
          ASSERT_EQ(out[i], half.Nearest(exact)) << NameOf(dtype) << " " << exact;
        }
      }
    }
  }
}

}  // namespace
}  // namespace weft::comm
