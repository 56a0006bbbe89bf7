#include "core/kernels/dnn/plain_product.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "core/base/parallel_for.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/support.h"

namespace weft::dnn {
namespace {

template <typename T>
T Factor(float value) {
  if constexpr (std::is_floating_point_v<T>) return value;
  return static_cast<T>(static_cast<int64_t>(value));
}

// The views have the result's batch, and are used only for their strides.
template <typename T>
void Multiply(const PlainProduct& product, const T* a, const Strided& left, const T* b,
              const Strided& right, const T* c, const Strided& addend, T* y) {
  const int batch = left.rank() - 2;
  const int64_t rows = left.dims[batch];
  const int64_t depth = left.dims.back();
  const int64_t columns = right.dims.back();
  const int64_t step = right.strides.back();
  const T alpha = Factor<T>(product.alpha);
  const T beta = Factor<T>(product.beta);
  const int64_t count = kernels::Product(left.dims, 0, batch + 1);
  ParallelFor(0, count, GrainFor(depth * columns), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const T* row = a + left.OffsetOf(i, batch + 1);
      const T* matrix = b + right.OffsetOf(i / rows, batch);
      T* out = y + (i * columns);
      std::fill_n(out, columns, T{});
      for (int64_t k = 0; k < depth; ++k) {
        const T value = row[k * left.strides.back()];
        const T* other = matrix + (k * right.strides[batch]);
        for (int64_t j = 0; j < columns; ++j) out[j] += value * other[j * step];
      }
      for (int64_t j = 0; j < columns; ++j) out[j] *= alpha;
      if (c == nullptr) continue;
      const T* terms = c + addend.OffsetOf(i, batch + 1);
      for (int64_t j = 0; j < columns; ++j) out[j] += beta * terms[j * addend.strides.back()];
    }
  });
}

}  // namespace

absl::Status PlainProduct::Compute(const Tensor& a, const Tensor& b, const Tensor& c,
                                   Tensor& y) const {
  const DType dtype = y.dtype();
  if (std::ranges::count(kProductTypes, dtype) == 0) {
    return kernels::UnsupportedType(dtype, "float32, float64, int32, int64, uint32, uint64");
  }
  WEFT_RETURN_IF_ERROR(kernels::RequireType(b, dtype, "input 1"));
  if (c) WEFT_RETURN_IF_ERROR(kernels::RequireType(c, dtype, "input 2"));
  for (const float factor : {alpha, beta}) {
    if (dtype != DType::kFloat64 && !(std::abs(factor) < 0x1p63f && factor == std::trunc(factor))) {
      return InvalidArgument("alpha and beta must be whole for ", dtype, ", but one is ", factor);
    }
  }
  if (y.size() == 0) return absl::OkStatus();

  Strided left = Strided::Of(a.rank() == 1 ? a.View({1, a.dim(0)}) : a);
  Strided right = Strided::Of(b.rank() == 1 ? b.View({b.dim(0), 1}) : b);
  if (transpose_a) left = left.Transposed();
  if (transpose_b) right = right.Transposed();
  const Shape batch =
      *kernels::BroadcastShapes(kernels::BatchOf(left.dims), kernels::BatchOf(right.dims));
  const auto multiply = [&]<typename T>(T) {
    Multiply(*this, a.data<T>(), BroadcastBatch(left, batch), b.data<T>(),
             BroadcastBatch(right, batch), c && beta != 0 ? c.data<T>() : nullptr,
             c ? Strided::Of(c).BroadcastTo(y.shape()) : Strided(), y.mutable_data<T>());
    return absl::OkStatus();
  };
  if (dtype == DType::kFloat64) return multiply(double{});
  return SizeOf(dtype) == sizeof(uint32_t) ? multiply(uint32_t{}) : multiply(uint64_t{});
}

}  // namespace weft::dnn
