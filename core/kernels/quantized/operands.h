// What the integer products and convolutions share. Each computes part or all of
//
//   sums = (A - a_zero) (B - b_zero) + an int32 bias
//   floats = sums * a_scale * b_scale + a float32 bias
//   saturate(round(floats / y_scale) + y_zero)
//
// and gives the last that it has the scales for.

#ifndef CORE_KERNELS_QUANTIZED_OPERANDS_H_
#define CORE_KERNELS_QUANTIZED_OPERANDS_H_

#include <climits>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/executor/kernel.h"
#include "core/kernels/quantized/packed_matrices.h"

namespace weft::quantized {

// Which input of an operator each operand is. A is input 0.
struct Signature {
  static constexpr int kAbsent = INT_MAX;

  int b = 1;
  int a_scale = kAbsent;
  int b_scale = kAbsent;
  int a_zero = kAbsent;
  int b_zero = kAbsent;
  int bias = kAbsent;
  int y_scale = kAbsent;
  int y_zero = kAbsent;
};

// MatMulInteger and ConvInteger; QLinearMatMul and QLinearConv; the operators that Optimize makes.
inline constexpr Signature kIntegerSignature = {.a_zero = 2, .b_zero = 3};
inline constexpr Signature kQLinearSignature = {.b = 3,
                                                .a_scale = 1,
                                                .b_scale = 4,
                                                .a_zero = 2,
                                                .b_zero = 5,
                                                .bias = 8,
                                                .y_scale = 6,
                                                .y_zero = 7};
inline constexpr Signature kFusedSignature = {
    .a_scale = 2, .b_scale = 3, .a_zero = 4, .b_zero = 5, .bias = 6};

// Where a tile belongs. Scales and zero points with fewer entries than these counts repeat.
struct TilePlace {
  int64_t a_row;     // Its first row, counting those of all A's matrices.
  int64_t b_column;  // Its first column, counting those of all B's.
  int64_t offset;    // Of its first element in the result.
  int64_t row_stride;
  int64_t column_stride;
};

// One step's operands, but for B. Those that are left out are null.
struct Operands {
  Operands(const KernelContext& context, const Signature& signature);

  // Checks every type, and the shapes of y_scale, y_zero and the bias.
  absl::Status Check(DType b_dtype, int64_t columns) const;

  DType result_dtype() const;

  // The zero point of a row of A.
  int32_t ZeroOfRow(int64_t row) const;

  // Computes a tile: `rows` times the columns of one matrix of `b` from `first` on.
  void ComputeTile(const CentredRows& rows, const PackedMatrices& b, int64_t matrix, int64_t first,
                   int64_t columns, const TilePlace& place, Tensor& y) const;

  Tensor a, a_scale, b_scale, a_zero, b_zero, bias, y_scale, y_zero;

 private:
  void Store(Tile& tile, const TilePlace& place, Tensor& y) const;
};

// An error unless `dtype` is int8 or uint8.
absl::Status RequireBytes(DType dtype, std::string_view name);

// An error unless a scale or a zero point is left out, has one element, or has `count` in a list or
// in the shape `each`.
absl::Status RequireOneOrEach(const Tensor& parameter, int64_t count, const Shape& each,
                              std::string_view name);

}  // namespace weft::quantized

#endif  // CORE_KERNELS_QUANTIZED_OPERANDS_H_
