// Kernels that reduce along rows. A team of threads shares each row, and sums in a fixed order, so
// a result is the same on every run. The output may be the input, if it has its shape.

#ifndef PLUGINS_CUDA_DEVICE_CODE_ROWS_H_
#define PLUGINS_CUDA_DEVICE_CODE_ROWS_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "plugins/cuda/device_code/memory.h"
#include "plugins/cuda/device_code/scalar_math.h"

namespace weft::cuda {

// A tensor seen as [count / inner, length, inner], whose rows lie along the middle axis.
struct Rows {
  WEFT_DEVICE int64_t Start(int64_t row) const {
    return (row / inner * length * inner) + (row % inner);
  }

  int64_t count = 0;
  int64_t length = 0;
  int64_t inner = 1;
};

// Combines `element(i)` for each i below `length`. Every thread of the team gets the result.
template <typename Threads, typename T, typename Element>
WEFT_DEVICE T Fold(const Threads& threads, BinaryOp op, T identity, int64_t length,
                   Element element) {
  T result = identity;
  threads.ForEachInRow(length, [&](int64_t i) { result = Apply(op, result, element(i)); });
  return threads.Combine(result, [op](T a, T b) { return Apply(op, a, b); });
}

struct SoftmaxKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    threads.ForEachRow(rows.count, [&](int64_t row) {
      const int64_t start = rows.Start(row);
      const auto input = [&](int64_t i) { return x.at<float>(start + (i * rows.inner)); };
      const float peak = Fold(threads, BinaryOp::kMax, kLeast<float>, rows.length, input);
      const float sum = Fold(threads, BinaryOp::kAdd, 0.0f, rows.length,
                             [&](int64_t i) { return expf(input(i) - peak); });
      const float factor = logarithm ? logf(sum) : 1 / sum;
      threads.ForEachInRow(rows.length, [&](int64_t i) {
        const float y = logarithm ? input(i) - peak - factor : expf(input(i) - peak) * factor;
        out.at<float>(start + (i * rows.inner)) = zero_nans && IsNan(y) ? 0 : y;
      });
    });
  }

  bool logarithm;
  bool zero_nans;
  Rows rows;
  Region x, out;
};

// The rows are dense. The scale and the bias are as long as one. All but `x` and `out` are
// optional.
struct LayerNormKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    threads.ForEachRow(rows.count, [&](int64_t row) {
      const int64_t start = row * rows.length;
      const auto length = static_cast<float>(rows.length);
      const auto input = [&](int64_t i) { return x.at<float>(start + i); };
      const float mean = Fold(threads, BinaryOp::kAdd, 0.0f, rows.length, input) / length;
      // A second pass, since the mean of the squares would lose a small variance to rounding.
      const float squares = Fold(threads, BinaryOp::kAdd, 0.0f, rows.length,
                                 [&](int64_t i) { return (input(i) - mean) * (input(i) - mean); });
      const float factor = 1 / sqrtf((squares / length) + epsilon);
      threads.ForEachInRow(rows.length, [&](int64_t i) {
        float y = (input(i) - mean) * factor;
        if (scale.is_present()) y *= scale.at<float>(i);
        if (bias.is_present()) y += bias.at<float>(i);
        out.at<float>(start + i) = y;
      });
      if (!threads.leads_row()) return;
      if (means.is_present()) means.at<float>(row) = mean;
      if (inverse_deviations.is_present()) inverse_deviations.at<float>(row) = factor;
    });
  }

  float epsilon;
  Rows rows;
  Region x, scale, bias, out, means, inverse_deviations;
};

struct ReduceKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithNumber(type, [&]<typename T>(T) {
      const T identity = op == BinaryOp::kMin   ? kGreatest<T>
                         : op == BinaryOp::kMax ? kLeast<T>
                                                : static_cast<T>(op == BinaryOp::kMul);
      threads.ForEachRow(rows.count, [&](int64_t row) {
        const int64_t start = rows.Start(row);
        T result = Fold(threads, op, identity, rows.length,
                        [&](int64_t i) { return x.at<T>(start + (i * rows.inner)); });
        // The mean of nothing is a NaN, or 0 for integers.
        if (mean && (rows.length > 0 || !std::is_integral_v<T>)) {
          result = static_cast<T>(result / rows.length);
        }
        if (threads.leads_row()) out.at<T>(row) = result;
      });
    });
  }

  BinaryOp op;
  bool mean;
  Scalar type;
  Rows rows;
  Region x, out;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_ROWS_H_
