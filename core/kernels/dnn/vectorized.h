// Loops that use the widest vector instructions that the processor has. Compile with VECTOR_COPTS.

#ifndef CORE_KERNELS_DNN_VECTORIZED_H_
#define CORE_KERNELS_DNN_VECTORIZED_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace weft::dnn {

// Vectorized(body) inlines `body` into one function for each instruction set, where the compiler
// vectorises its loops. The target_clones attribute would do the same through ifunc resolvers,
// which run before the sanitizers are ready.
#ifdef __x86_64__
template <typename Body>
[[gnu::target("avx512f,avx512dq,avx512vl,avx2,fma"), gnu::flatten]] auto WithAvx512(Body body) {
  return body();
}

template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten]] auto WithAvx2(Body body) {
  return body();
}
#endif

template <typename Body>
[[gnu::flatten]] auto Vectorized(Body body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return WithAvx512(body);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return WithAvx2(body);
#endif
  return body();
}

// y[i] = element(i).
template <typename T, typename Element>
void Fill(T* y, int64_t size, Element element) {
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) y[i] = element(i);
}

// Sums in blocks, so that rounding errors do not grow with the length of a long row.
template <typename Element>
float Sum(int64_t size, Element element) {
  constexpr int64_t kBlock = 2048;
  double total = 0;
  for (int64_t begin = 0; begin < size; begin += kBlock) {
    const int64_t end = std::min(size, begin + kBlock);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = begin; i < end; ++i) sum += element(i);
    total += sum;
  }
  return static_cast<float>(total);
}

// e^x for x <= 0. Results near the subnormal range are 0, since arithmetic on those is very slow.
inline float ExpOfNegative(float x) {
  constexpr float kCutOff = -80;
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23f;
  // ln 2 in two parts, of which the first times a small integer is exact.
  constexpr float kLn2High = 0x1.62ep-1f;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

  const float clamped = x < kCutOff ? kCutOff : x;
  const float shifted = (clamped * std::numbers::log2e_v<float>)+kRounder;
  const float n = shifted - kRounder;
  const float r = clamped - (n * kLn2High) - (n * kLn2Low);
  float series = 1.0f / 720;
  series = (series * r) + (1.0f / 120);
  series = (series * r) + (1.0f / 24);
  series = (series * r) + (1.0f / 6);
  series = (series * r) + 0.5f;
  series = (series * r) + 1;
  series = (series * r) + 1;
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < kCutOff ? 0 : series * power;
}

// The probability that a standard normal variable exceeds |x|, with the approximation of erfc that
// is formula 7.1.26 of Abramowitz and Stegun.
inline float NormalTail(float x) {
  const float z = std::fabs(x) * (std::numbers::sqrt2_v<float> / 2);
  const float t = 1 / (1 + (0.3275911f * z));
  float series = 1.061405429f;
  series = (series * t) - 1.453152027f;
  series = (series * t) + 1.421413741f;
  series = (series * t) - 0.284496736f;
  series = (series * t) + 0.254829592f;
  return 0.5f * t * series * ExpOfNegative(-z * z);
}

// Eight floats, for a loop that must keep several sums in registers. Passed by value, it would have
// another ABI in each instruction set, so use it only for locals.
using Lanes [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;
static_assert(alignof(Lanes) == alignof(float));
inline constexpr int kLanes = 8;

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_VECTORIZED_H_
