#include "core/kernels/dnn/avx2_products.h"

#include <algorithm>
#include <random>
#include <vector>

#include "core/base/testing.h"
#include "core/base/thread_pool.h"
#include "gtest/gtest.h"

namespace weft::dnn::avx2 {
namespace {

class Avx2ProductsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!CanRun()) GTEST_SKIP() << "this processor lacks AVX2";
  }

  // Small whole numbers, so that sums are exact in any order.
  std::vector<float> Numbers(int64_t count) {
    std::vector<float> numbers(count);
    for (float& number : numbers) number = static_cast<float>(random_() % 9) - 4;
    return numbers;
  }

  void CheckProduct(int64_t rows, int64_t depth, int64_t columns) {
    SCOPED_TRACE(FormatShape({{rows, depth, columns}}));
    const std::vector<float> a = Numbers(rows * depth);
    const std::vector<float> b = Numbers(depth * columns);
    const std::vector<float> bias = Numbers(columns);
    std::vector<float> y = Numbers(rows * columns);
    Epilogue epilogue{.bias = random_() % 2 == 0 ? bias.data() : nullptr};
    epilogue.accumulate = random_() % 2 == 0;
    if (!epilogue.accumulate && random_() % 2 == 0) epilogue.activation = Activation::kRelu;

    std::vector<float> expected(y.size());
    for (int64_t i = 0; i < rows * columns; ++i) {
      float sum = epilogue.bias != nullptr ? bias[i % columns] : 0;
      const float* left = &a[i / columns * depth];
      const float* right = &b[i % columns];
      for (int64_t k = 0; k < depth; ++k) sum += left[k] * right[k * columns];
      if (epilogue.activation == Activation::kRelu) sum = std::max(sum, 0.0F);
      expected[i] = epilogue.accumulate ? sum + y[i] : sum;
    }
    ASSERT_OK_AND_ASSIGN(const Panels panels, Panels::Pack(Tensor::Of<float>({depth, columns}, b)));
    std::vector<float> by_panels = y;
    panels.Multiply(a.data(), rows, epilogue, by_panels.data());
    EXPECT_TRUE(by_panels == expected);

    std::vector<float> transposed(b.size());
    for (int64_t i = 0; i < depth * columns; ++i)
      transposed[(i % columns * depth) + (i / columns)] = b[i];
    MultiplyByTransposed(a.data(), rows, Tensor::Of<float>({columns, depth}, transposed), epilogue,
                         y.data());
    EXPECT_TRUE(y == expected);
  }

  std::mt19937 random_{1};
  ThreadPool pool_{3, "test"};
};

TEST_F(Avx2ProductsTest, MatchesPlainLoopsAtEveryEdge) {
  const ScopedTeam team(&pool_);
  for (const int64_t rows : {0, 1, 2, 3, 5, 6, 7, 13, 19}) {
    for (const int64_t depth : {1, 3, 256, 257, 530}) {
      for (const int64_t columns : {1, 3, 8, 15, 16, 25, 48, 53, 90})
        CheckProduct(rows, depth, columns);
    }
  }
  CheckProduct(144, 40, 300);
  CheckProduct(145, 260, 270);
  CheckProduct(301, 20, 33);
  CheckProduct(1, 600, 1100);
}

TEST_F(Avx2ProductsTest, ARowsBitsDependOnNeitherOtherRowsNorThreads) {
  constexpr int64_t kRows = 20;
  constexpr int64_t kDepth = 600;
  constexpr int64_t kColumns = 90;
  std::vector<float> a(kRows * kDepth);
  std::vector<float> b(kDepth * kColumns);
  std::normal_distribution<float> normal;
  for (auto* values : {&a, &b}) std::ranges::generate(*values, [&] { return normal(random_); });
  ASSERT_OK_AND_ASSIGN(const Panels panels, Panels::Pack(Tensor::Of<float>({kDepth, kColumns}, b)));
  const Tensor transposed = Tensor::Of<float>({kColumns, kDepth}, b);

  for (const bool is_packed : {true, false}) {
    const auto multiply = [&](const float* left, int64_t rows, float* y) {
      is_packed ? panels.Multiply(left, rows, {}, y)
                : MultiplyByTransposed(left, rows, transposed, {}, y);
    };
    std::vector<float> apart(kRows * kColumns);
    for (int64_t row = 0; row < kRows; ++row) multiply(&a[row * kDepth], 1, &apart[row * kColumns]);
    const ScopedTeam team(&pool_);
    std::vector<float> together(apart.size());
    multiply(a.data(), kRows, together.data());
    EXPECT_TRUE(together == apart) << (is_packed ? "packed" : "transposed");
  }
}

}  // namespace
}  // namespace weft::dnn::avx2
