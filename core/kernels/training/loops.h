// The inner loops of the operators in ops.h. They run on the calling thread.

#ifndef CORE_KERNELS_TRAINING_LOOPS_H_
#define CORE_KERNELS_TRAINING_LOOPS_H_

#include <cstdint>

namespace weft::kernels {

// Finite if every element is.
double SumOfSquares(const float* x, int64_t size);

// Elements that an update replaces. `to` may be the very same memory as `from`.
struct Updated {
  const float* from = nullptr;
  float* to = nullptr;
};

// These work on the elements in [begin, end). `momentum` may be null.
void SgdLoop(const float* coefficients, const float* gradient, Updated parameter, Updated momentum,
             int64_t begin, int64_t end);
void AdamWLoop(const float* coefficients, const float* gradient, Updated parameter, Updated mean,
               Updated square, int64_t begin, int64_t end);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_TRAINING_LOOPS_H_
