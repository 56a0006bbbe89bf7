#include "core/kernels/dnn/row_product.h"

#include <algorithm>
#include <random>
#include <vector>

#include "core/base/testing.h"
#include "core/base/thread_pool.h"
#include "core/kernels/dnn/onednn.h"
#include "gtest/gtest.h"

namespace weft::dnn {
namespace {

TEST(RowProductTest, MatchesPlainLoopsOnWhatOneDnnLaysOut) {
  std::mt19937 random(1);
  // Small whole numbers, so that sums are exact in any order.
  const auto numbers = [&](int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 9) - 4;
    return values;
  };
  ThreadPool pool(3, "test");
  const ScopedTeam team(&pool);
  for (const int64_t depth : {1, 16, 17, 700}) {
    for (const int64_t columns : {1, 64, 65, 190, 256, 300, 384, 385, 900}) {
      SCOPED_TRACE(FormatShape({{depth, columns}}));
      const std::vector<float> a = numbers(depth);
      const std::vector<float> b = numbers(depth * columns);
      const std::vector<float> bias = numbers(columns);
      std::vector<float> y = numbers(columns);
      const bool has_bias = random() % 2 == 0;
      const bool has_relu = random() % 2 == 0;
      const bool accumulate = random() % 2 == 0;

      std::vector<float> expected(columns);
      for (int64_t i = 0; i < columns; ++i) {
        float sum = has_bias ? bias[i] : 0;
        for (int64_t k = 0; k < depth; ++k) sum += a[k] * b[(k * columns) + i];
        if (has_relu) sum = std::max(sum, 0.0F);
        expected[i] = accumulate ? sum + y[i] : sum;
      }
      const Tensor matrix = Tensor::Of<float>({depth, columns}, b);
      ASSERT_OK_AND_ASSIGN(
          const LaidOut packed,
          Reorder({RowMajorLayout(matrix.shape()).value(), matrix},
                  MakeLayout(matrix.shape(), dnnl_BA16a64b).value(), SystemAllocator()));
      MultiplyRow(a.data(), {packed.elements.data<float>(), depth, columns},
                  has_bias ? bias.data() : nullptr,
                  has_relu ? Activation::kRelu : Activation::kNone, accumulate, y.data());
      EXPECT_TRUE(y == expected);
    }
  }
}

}  // namespace
}  // namespace weft::dnn
