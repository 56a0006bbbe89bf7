// Loops over runs of floats, with the widest vector instructions that the processor has.
//
// They run on the calling thread. An output may be the very same memory as an input. NaN in gives
// NaN out.

#ifndef CORE_KERNELS_DNN_ROWS_H_
#define CORE_KERNELS_DNN_ROWS_H_

#include <cstdint>

#include "core/kernels/dnn/activation.h"

namespace weft::dnn {

void ActivateRow(Activation activation, const float* x, float* y, int64_t size);

// y = softmax(x + mask), where `mask` may be null. Returns false if that is NaN, as it is
// throughout a row that is masked entirely with minus infinity.
bool SoftmaxRow(const float* x, const float* mask, float* y, int64_t size);

void LogSoftmaxRow(const float* x, float* y, int64_t size);

struct Moments {
  float mean;
  float inverse_deviation;
};

// y = (x - mean) / sqrt(variance + epsilon) * scale + bias. `scale` and `bias` may be null.
Moments NormalizeRow(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                     int64_t size);

// y = x / sqrt(mean(x^2) + epsilon) * scale, where `scale` may be null. Returns 1 / that root.
float RmsNormalizeRow(const float* x, const float* scale, float epsilon, float* y, int64_t size);

void LogisticRow(const float* x, float* y, int64_t size);
void TanhRow(const float* x, float* y, int64_t size);

// y = x * sigmoid(alpha * x).
void SwishRow(float alpha, const float* x, float* y, int64_t size);

// y = (x - shift) * scale + bias.
void AffineRow(const float* x, float shift, float scale, float bias, float* y, int64_t size);

// A vector `x` of `depth` floats times a matrix whose rows are `stride` apart. `y` is apart from
// both. y[i] = alpha * sum(x[k] * rows[i][k]), and y[i] = alpha * sum(x[k] * rows[k][i]).
void DotWithRows(float alpha, const float* x, const float* rows, int64_t stride, int64_t depth,
                 float* y, int64_t size);
void WeighRows(float alpha, const float* x, const float* rows, int64_t stride, int64_t depth,
               float* y, int64_t size);

// y = a + b, y = a * b and y = max(a, b).
void AddRows(const float* a, const float* b, float* y, int64_t size);
void MultiplyRows(const float* a, const float* b, float* y, int64_t size);
void MaxRows(const float* a, const float* b, float* y, int64_t size);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_ROWS_H_
