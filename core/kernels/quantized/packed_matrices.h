// Exact products of 8-bit integers.
//
// Processors without VNNI multiply bytes only with a saturating sum, so libraries' 8-bit products
// are wrong there for large values. These keep the right operand as bytes, and widen it to 16 bits
// in registers.

#ifndef CORE_KERNELS_QUANTIZED_PACKED_MATRICES_H_
#define CORE_KERNELS_QUANTIZED_PACKED_MATRICES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace weft::quantized {

// A block of a product, small enough to stay in the cache until it is scaled and stored. Its sums
// wrap at 32 bits, as ONNX allows.
struct Tile {
  static constexpr int kRows = 48;
  static constexpr int kColumns = 64;

  int rows = 0;
  int columns = 0;
  alignas(32) int32_t sums[kRows][kColumns];
};

// Writes `size` int8 or uint8 elements of `x`, from number `first` on, less `zero_point`.
void Centre(const Tensor& x, int64_t first, int64_t size, int32_t zero_point, int16_t* out);

// Rows of a left operand, after Centre.
struct CentredRows {
  // Rows are this far apart, which is even. What lies between them does not matter.
  static int64_t Stride(int64_t depth) { return depth + (depth % 2); }

  // Sets `sums` from `data`.
  void Sum(int64_t depth);

  const int16_t* data = nullptr;
  int count = 0;  // At most Tile::kRows.
  int32_t sums[Tile::kRows];
};

// A stack of int8 or uint8 matrices, laid out to be right operands.
class PackedMatrices {
 public:
  enum class Loop : uint8_t { kFastest, kPortable };

  // `b` holds `count` matrices [depth, columns], or their transposes. Uses ParallelFor.
  static absl::StatusOr<PackedMatrices> Pack(const Tensor& b, int64_t count, int64_t depth,
                                             int64_t columns, bool transposed,
                                             Allocator& allocator);

  DType dtype() const { return dtype_; }

  // Sets `tile` to `a` times the columns of one matrix from `first` on, which is a multiple of
  // Tile::kColumns, as if `zero_points` had been subtracted from those.
  void Multiply(const CentredRows& a, int64_t matrix, int64_t first, const int32_t* zero_points,
                Tile& tile, Loop loop = Loop::kFastest) const;

 private:
  DType dtype_ = DType::kUnknown;
  int64_t columns_ = 0;
  // int8 [count, panels, pairs of rows, columns of a panel, 2], padded with zeros. What was uint8
  // is lower by 128.
  Tensor panels_;
};

}  // namespace weft::quantized

#endif  // CORE_KERNELS_QUANTIZED_PACKED_MATRICES_H_
