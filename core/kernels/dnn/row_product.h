// One row times a matrix, as for each token that a model generates.
//
// That is bound by memory. oneDNN reads the matrix from end to end, but a core reads about 40%
// faster from several places at once.

#ifndef CORE_KERNELS_DNN_ROW_PRODUCT_H_
#define CORE_KERNELS_DNN_ROW_PRODUCT_H_

#include <cstdint>

#include "core/kernels/dnn/activation.h"

namespace weft::dnn {

// A matrix as oneDNN lays it out for AVX-512, which it calls BA16a64b: row-major strips of columns,
// one after the other, each padded to its full width and to a multiple of kRowMultiple rows.
struct Strips {
  static constexpr int64_t kWidth = 64;
  static constexpr int64_t kRowMultiple = 16;

  const float* elements;
  int64_t depth;
  int64_t columns;
};

// y = activation(a b + bias), plus what y held if it accumulates. `bias` may be null. It uses
// ParallelFor, and its bits do not depend on the threads.
void MultiplyRow(const float* a, const Strips& b, const float* bias, Activation activation,
                 bool accumulate, float* y);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_ROW_PRODUCT_H_
