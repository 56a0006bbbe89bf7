// A matrix of 2, 4 or 8-bit levels, with a scale and a zero point for each block of a column.

#ifndef CORE_KERNELS_QUANTIZED_BLOCK_WEIGHTS_H_
#define CORE_KERNELS_QUANTIZED_BLOCK_WEIGHTS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace weft::quantized {

// The attributes of MatMulNBits.
struct BlockFormat {
  int64_t blocks() const { return (depth + block_size - 1) / block_size; }

  int64_t depth;
  int64_t columns;
  int64_t bits;
  int64_t block_size;  // A power of two, from 16 up.
};

// Holds them in panels of a few columns, with a column in each lane of a vector register.
class BlockWeights {
 public:
  static constexpr int kPanelColumns = 32;

  // From the inputs of MatMulNBits, which it checks. `zero_points` may be null. Uses ParallelFor.
  static absl::StatusOr<BlockWeights> Pack(const BlockFormat& format, const Tensor& levels,
                                           const Tensor& scales, const Tensor& zero_points,
                                           Allocator& allocator);

  int64_t panels() const { return words_.dim(0); }

  // Writes the kPanelColumns products of `row` with a panel. `row` is padded with zeros to whole
  // blocks, and `block_sums` has the sum of each.
  void MultiplyRow(const float* row, const float* block_sums, int64_t panel, float* out) const;

  // Writes a panel as floats, padded to whole blocks, in rows that are `stride` apart.
  void Expand(int64_t panel, float* out, int64_t stride) const;

 private:
  template <int kBits>
  void MultiplyRowOf(const float* row, const float* block_sums, int64_t panel, float* out) const;

  // Writes the zero points of one block of a panel, numbered among those of all panels.
  void ReadZeroPoints(int64_t block, float* out) const;

  BlockFormat format_;
  // Each is [panels, blocks, ..., kPanelColumns].
  Tensor words_;        // uint32, each with the levels of neighbouring rows from the low bits up.
  Tensor scales_;       // float32.
  Tensor zero_points_;  // uint8, float32 or null.
};

}  // namespace weft::quantized

#endif  // CORE_KERNELS_QUANTIZED_BLOCK_WEIGHTS_H_
