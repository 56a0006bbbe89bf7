// Float32 products by a model's weights, for processors whose widest instructions are AVX2.
//
// oneDNN's code for those waits for weights that are not in the cache, and in a model none are.
// These fetch each block while they multiply by the one before.
//
// Matrices are dense. An element's bits depend on neither the other rows nor the threads. They use
// ParallelFor.

#ifndef CORE_KERNELS_DNN_AVX2_PRODUCTS_H_
#define CORE_KERNELS_DNN_AVX2_PRODUCTS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/kernels/dnn/activation.h"
#include "core/tensor/tensor.h"

namespace weft::dnn::avx2 {

// The rest of this file requires it.
bool CanRun();
// With AVX-512, oneDNN is faster.
bool IsFastest();

// What happens to a product, in this order. An activation excludes accumulating.
struct Epilogue {
  const float* bias = nullptr;  // One for each column.
  Activation activation = Activation::kNone;
  bool accumulate = false;  // Adds what the destination held.
};

// A constant matrix, laid out to be the right operand. Thread-safe.
class Panels {
 public:
  // `b` is a matrix with at least one element.
  static absl::StatusOr<Panels> Pack(const Tensor& b);

  // Sets `y` to `a` times the matrix. Both have `rows` rows.
  void Multiply(const float* a, int64_t rows, const Epilogue& epilogue, float* y) const;

 private:
  Panels(int64_t depth, int64_t columns) : depth_(depth), columns_(columns) {}

  // Where the block of `panel` that starts at row `k` lies.
  int64_t OffsetOf(int64_t k, int64_t panel) const;
  void MultiplyPart(const float* a, int64_t rows, int64_t first_panel, int64_t end_panel,
                    const Epilogue& epilogue, float* y) const;

  int64_t depth_;
  int64_t columns_;
  Tensor elements_;
};

// Sets `y` to `a` times the transpose of `b`, which it reads in place. `b` is a matrix with at
// least one element. It pays only if a row is at least kLongRow.
void MultiplyByTransposed(const float* a, int64_t rows, const Tensor& b, const Epilogue& epilogue,
                          float* y);
inline constexpr int64_t kLongRow = 256;

}  // namespace weft::dnn::avx2

#endif  // CORE_KERNELS_DNN_AVX2_PRODUCTS_H_
