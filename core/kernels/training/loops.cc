#include "core/kernels/training/loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/training/ops.h"

namespace weft::kernels {
namespace {

// Enough independent sums to hide the latency of an addition. They are spelled out, so the result
// does not depend on the width of the processor's vectors.
template <typename Sum>
double SquaresIn(const float* x, int64_t size) {
  constexpr int kLanes = 64;
  std::array<Sum, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    for (int k = 0; k < kLanes; ++k) sums[k] += Sum{x[i + k]} * x[i + k];
  }
  for (; i < size; ++i) sums[0] += Sum{x[i]} * x[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// A copy, which the compiler knows that the loop does not write.
template <typename Coefficient>
auto Read(const float* coefficients) {
  std::array<float, Coefficient::kCount> copy;
  std::copy_n(coefficients, copy.size(), copy.begin());
  return copy;
}

}  // namespace

double SumOfSquares(const float* x, int64_t size) {
  const double sum = dnn::Vectorized([=] { return SquaresIn<float>(x, size); });
  // The square of a large float overflows a float, but not a double.
  return std::isinf(sum) ? SquaresIn<double>(x, size) : sum;
}

void SgdLoop(const float* coefficients, const float* gradient, Updated parameter, Updated momentum,
             int64_t begin, int64_t end) {
  using C = SgdCoefficient;
  dnn::Vectorized([=] {
    const auto c = Read<C>(coefficients);
    const auto slope = [&](int64_t i) {
      return (c[C::kClip] * gradient[i]) + (c[C::kDecay] * parameter.from[i]);
    };
    if (momentum.to == nullptr) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) {
        parameter.to[i] = parameter.from[i] - (c[C::kRate] * slope(i));
      }
      return;
    }
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) {
      const float m = (c[C::kMomentum] * momentum.from[i]) + slope(i);
      parameter.to[i] = parameter.from[i] - (c[C::kRate] * m);
      momentum.to[i] = m;
    }
  });
}

void AdamWLoop(const float* coefficients, const float* gradient, Updated parameter, Updated mean,
               Updated square, int64_t begin, int64_t end) {
  using C = AdamWCoefficient;
  dnn::Vectorized([=] {
    const auto c = Read<C>(coefficients);
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) {
      const float g = c[C::kClip] * gradient[i];
      const float m = mean.from[i] + (c[C::kMeanRate] * (g - mean.from[i]));
      const float v = (c[C::kSquareKeep] * square.from[i]) + (c[C::kSquareRate] * g * g);
      const float spread = (c[C::kCorrection] * std::sqrt(v)) + c[C::kEpsilon];
      parameter.to[i] = (c[C::kShrink] * parameter.from[i]) - (c[C::kRate] * m / spread);
      mean.to[i] = m;
      square.to[i] = v;
    }
  });
}

}  // namespace weft::kernels
