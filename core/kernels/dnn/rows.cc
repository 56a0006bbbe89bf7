#include "core/kernels/dnn/rows.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/kernels/dnn/vectorized.h"

namespace weft::dnn {
namespace {

// Passes over NaN.
float Largest(const float* x, int64_t size) {
  float largest = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < size; ++i) largest = x[i] > largest ? x[i] : largest;
  return largest;
}

inline float GeluErf(float x) {
  const float tail = NormalTail(x);
  return x * (x < 0 ? tail : 1 - tail);
}

inline float Tanh(float x) {
  const float e = ExpOfNegative(-2 * std::fabs(x));
  // Near 0, the subtraction would cancel most digits.
  const float square = x * x;
  const float series =
      1 + (square * ((-1.0f / 3) + (square * ((2.0f / 15) - (square * 17 / 315)))));
  return square < 0.04f ? x * series : std::copysign((1 - e) / (1 + e), x);
}

inline float Logistic(float x) {
  const float e = ExpOfNegative(-std::fabs(x));
  return (x < 0 ? e : 1) / (1 + e);
}

// (1 + tanh(u)) / 2 is the logistic function of 2u.
inline float GeluTanh(float x) {
  constexpr float kFactor = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const float e = ExpOfNegative(-std::fabs(kFactor * x * (1 + (0.044715f * x * x))));
  return x * (x < 0 ? e : 1) / (1 + e);
}

// The dot products of `x` with kCount rows. Several streams keep more of memory's bandwidth in use.
template <int kCount>
void DotRows(float alpha, const float* x, const float* rows, int64_t stride, int64_t depth,
             float* y) {
  Lanes sums[kCount] = {};
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      sums[i] += *reinterpret_cast<const Lanes*>(x + k) *
                 *reinterpret_cast<const Lanes*>(rows + (i * stride) + k);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    const Lanes s = sums[i];
    float sum = ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
    for (int64_t rest = k; rest < depth; ++rest) sum += x[rest] * rows[(i * stride) + rest];
    y[i] = alpha * sum;
  }
}

}  // namespace

void ActivateRow(Activation activation, const float* x, float* y, int64_t size) {
  Vectorized([=] {
    switch (activation) {
      case Activation::kNone:
        return Fill(y, size, [=](int64_t i) { return x[i]; });
      case Activation::kRelu:
        return Fill(y, size, [=](int64_t i) { return x[i] < 0 ? 0 : x[i]; });
      case Activation::kGeluErf:
        return Fill(y, size, [=](int64_t i) { return GeluErf(x[i]); });
      case Activation::kGeluTanh:
        return Fill(y, size, [=](int64_t i) { return GeluTanh(x[i]); });
    }
  });
}

bool SoftmaxRow(const float* x, const float* mask, float* y, int64_t size) {
  return Vectorized([=] {
    if (mask != nullptr) Fill(y, size, [=](int64_t i) { return x[i] + mask[i]; });
    const float* scores = mask != nullptr ? y : x;
    const float largest = Largest(scores, size);
    const float factor =
        1 / Sum(size, [=](int64_t i) { return y[i] = ExpOfNegative(scores[i] - largest); });
    Fill(y, size, [=](int64_t i) { return y[i] * factor; });
    return !std::isnan(factor);
  });
}

void LogSoftmaxRow(const float* x, float* y, int64_t size) {
  Vectorized([=] {
    const float largest = Largest(x, size);
    const float log_sum =
        std::log(Sum(size, [=](int64_t i) { return ExpOfNegative(x[i] - largest); }));
    Fill(y, size, [=](int64_t i) { return x[i] - largest - log_sum; });
  });
}

Moments NormalizeRow(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                     int64_t size) {
  return Vectorized([=] {
    const auto count = static_cast<float>(size);
    const float mean = Sum(size, [=](int64_t i) { return x[i]; }) / count;
    const float squares = Sum(size, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    const float factor = 1 / std::sqrt((squares / count) + epsilon);
    if (scale != nullptr && bias != nullptr) {
      Fill(y, size, [=](int64_t i) { return ((x[i] - mean) * factor * scale[i]) + bias[i]; });
    } else {
      Fill(y, size, [=](int64_t i) { return (x[i] - mean) * factor; });
      if (scale != nullptr) MultiplyRows(y, scale, y, size);
      if (bias != nullptr) AddRows(y, bias, y, size);
    }
    return Moments{mean, factor};
  });
}

float RmsNormalizeRow(const float* x, const float* scale, float epsilon, float* y, int64_t size) {
  return Vectorized([=] {
    const float squares = Sum(size, [=](int64_t i) { return x[i] * x[i]; });
    const float factor = 1 / std::sqrt((squares / static_cast<float>(size)) + epsilon);
    if (scale != nullptr) {
      Fill(y, size, [=](int64_t i) { return x[i] * factor * scale[i]; });
    } else {
      Fill(y, size, [=](int64_t i) { return x[i] * factor; });
    }
    return factor;
  });
}

void LogisticRow(const float* x, float* y, int64_t size) {
  Vectorized([=] { Fill(y, size, [=](int64_t i) { return Logistic(x[i]); }); });
}

void TanhRow(const float* x, float* y, int64_t size) {
  Vectorized([=] { Fill(y, size, [=](int64_t i) { return Tanh(x[i]); }); });
}

void SwishRow(float alpha, const float* x, float* y, int64_t size) {
  Vectorized([=] { Fill(y, size, [=](int64_t i) { return x[i] * Logistic(alpha * x[i]); }); });
}

void AffineRow(const float* x, float shift, float scale, float bias, float* y, int64_t size) {
  Vectorized([=] { Fill(y, size, [=](int64_t i) { return ((x[i] - shift) * scale) + bias; }); });
}

void DotWithRows(float alpha, const float* x, const float* rows, int64_t stride, int64_t depth,
                 float* y, int64_t size) {
  Vectorized([=] {
    int64_t i = 0;
    for (; i + 4 <= size; i += 4) DotRows<4>(alpha, x, rows + (i * stride), stride, depth, y + i);
    for (; i < size; ++i) DotRows<1>(alpha, x, rows + (i * stride), stride, depth, y + i);
  });
}

void WeighRows(float alpha, const float* x, const float* rows, int64_t stride, int64_t depth,
               float* y, int64_t size) {
  Vectorized([=] {
    std::fill_n(y, size, 0.0f);
    int64_t k = 0;
    for (; k + 4 <= depth; k += 4) {
      const float* r = rows + (k * stride);
      Fill(y, size, [=, a = x[k], b = x[k + 1], c = x[k + 2], d = x[k + 3]](int64_t i) {
        return y[i] + ((a * r[i]) + (b * r[stride + i]) + (c * r[(2 * stride) + i]) +
                       (d * r[(3 * stride) + i]));
      });
    }
    for (; k < depth; ++k) {
      Fill(y, size, [=, a = x[k]](int64_t i) { return y[i] + (a * rows[(k * stride) + i]); });
    }
    if (alpha != 1) Fill(y, size, [=](int64_t i) { return alpha * y[i]; });
  });
}

void AddRows(const float* a, const float* b, float* y, int64_t size) {
  Vectorized([=] { Fill(y, size, [=](int64_t i) { return a[i] + b[i]; }); });
}

void MultiplyRows(const float* a, const float* b, float* y, int64_t size) {
  Vectorized([=] { Fill(y, size, [=](int64_t i) { return a[i] * b[i]; }); });
}

void MaxRows(const float* a, const float* b, float* y, int64_t size) {
  Vectorized([=] {
    Fill(y, size, [=](int64_t i) {
      const float larger = b[i] > a[i] ? b[i] : a[i];
      return std::isnan(b[i]) ? b[i] : larger;
    });
  });
}

}  // namespace weft::dnn
