#include "core/kernels/dnn/row_product.h"

#include <algorithm>
#include <array>

#include "core/base/parallel_for.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/vectorized.h"

namespace weft::dnn {
namespace {

// A cache line of floats.
using Line [[gnu::vector_size(64), gnu::aligned(4), gnu::may_alias]] = float;
constexpr int64_t kLineSize = 16;
constexpr int64_t kLines = Strips::kWidth / kLineSize;
// Multiplications that are worth another thread.
constexpr int64_t kGrain = 1 << 17;

template <int kStrips>
void MultiplyStrips(const float* a, const float* b, int64_t depth, int64_t stride, float* y) {
  Vectorized([=] {
    Line sums[kStrips * kLines] = {};
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 24
      for (int64_t i = 0; i < kStrips * kLines; ++i) {
        const float* row = b + (i / kLines * stride) + (k * Strips::kWidth);
        sums[i] += a[k] * *reinterpret_cast<const Line*>(row + (i % kLines * kLineSize));
      }
    }
#pragma GCC unroll 24
    for (int64_t i = 0; i < kStrips * kLines; ++i) {
      *reinterpret_cast<Line*>(y + (i * kLineSize)) = sums[i];
    }
  });
}

// Six strips fill 24 of the 32 registers.
constexpr std::array kLoops = {MultiplyStrips<1>, MultiplyStrips<2>, MultiplyStrips<3>,
                               MultiplyStrips<4>, MultiplyStrips<5>, MultiplyStrips<6>};

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

void MultiplyRow(const float* a, const Strips& b, const float* bias, Activation activation,
                 bool accumulate, float* y) {
  const int64_t stride =
      DivideUp(b.depth, Strips::kRowMultiple) * Strips::kRowMultiple * Strips::kWidth;
  const int64_t grain = std::max(std::ssize(kLoops) / 2, DivideUp(kGrain, stride));
  ParallelFor(0, DivideUp(b.columns, Strips::kWidth), grain, [&](int64_t strip, int64_t end) {
    while (strip < end) {
      const int64_t count = DivideUp(end - strip, DivideUp(end - strip, std::ssize(kLoops)));
      const int64_t first = strip * Strips::kWidth;
      const int64_t width = std::min(count * Strips::kWidth, b.columns - first);
      float sums[kLoops.size() * Strips::kWidth];
      kLoops[count - 1](a, b.elements + (strip * stride), b.depth, stride, sums);
      if (bias != nullptr) Fill(sums, width, [&](int64_t i) { return sums[i] + bias[first + i]; });
      if (activation != Activation::kNone) ActivateRow(activation, sums, sums, width);
      if (accumulate) Fill(sums, width, [&](int64_t i) { return sums[i] + y[first + i]; });
      std::copy_n(sums, width, y + first);
      strip += count;
    }
  });
}

}  // namespace weft::dnn
