// MatMul and Gemm for the types that oneDNN lacks.

#ifndef CORE_KERNELS_DNN_PLAIN_PRODUCT_H_
#define CORE_KERNELS_DNN_PLAIN_PRODUCT_H_

#include "absl/status/status.h"
#include "core/tensor/tensor.h"

namespace weft::dnn {

inline constexpr DType kProductTypes[] = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                          DType::kInt64,   DType::kUint32,  DType::kUint64};

// alpha * a * b + beta * c. Integers wrap, and take only whole factors.
struct PlainProduct {
  // `y` has the product's shape and one of those types but float32. `c` is null, or broadcasts to
  // it.
  absl::Status Compute(const Tensor& a, const Tensor& b, const Tensor& c, Tensor& y) const;

  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 1;
};

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_PLAIN_PRODUCT_H_
