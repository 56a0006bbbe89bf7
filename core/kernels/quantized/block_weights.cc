#include "core/kernels/quantized/block_weights.h"

#include <algorithm>
#include <cstring>

#include "core/base/parallel_for.h"
#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/support.h"

namespace weft::quantized {
namespace {

using dnn::kLanes;
using dnn::Lanes;
using IntLanes [[gnu::vector_size(sizeof(Lanes)), gnu::aligned(4), gnu::may_alias]] = int32_t;

constexpr int kWordBits = 32;
constexpr int kVectors = BlockWeights::kPanelColumns / kLanes;

// Tools differ on whether these inputs are flat, so only their sizes count.
absl::Status RequireElements(const Tensor& tensor, DType dtype, const Shape& shape,
                             std::string_view name) {
  WEFT_RETURN_IF_ERROR(kernels::RequireType(tensor, dtype, name));
  if (ByteSize(dtype, shape).value_or(UINT64_MAX) == tensor.byte_size()) return absl::OkStatus();
  return InvalidArgument(name, " is ", FormatShape(tensor.shape()),
                         ", but the attributes K, N, bits and block_size call for ",
                         FormatShape(shape));
}

// Packs an array with `length` entries for each column, where `entry(column, i)` reads one.
template <typename T, typename Entry>
absl::StatusOr<Tensor> InPanels(int64_t columns, int64_t length, Allocator& allocator,
                                Entry entry) {
  constexpr int kWidth = BlockWeights::kPanelColumns;
  const int64_t panels = (columns + kWidth - 1) / kWidth;
  WEFT_ASSIGN_OR_RETURN(Tensor packed,
                        Tensor::Allocate(kDTypeOf<T>, {panels, length, kWidth}, allocator));
  ParallelFor(0, panels, kernels::GrainFor(length * kWidth), [&](int64_t begin, int64_t end) {
    T* out = packed.mutable_data<T>() + (begin * length * kWidth);
    for (int64_t first = begin * kWidth; first < end * kWidth; first += kWidth) {
      for (int64_t i = 0; i < length; ++i) {
        for (int64_t j = first; j < first + kWidth; ++j) *out++ = j < columns ? entry(j, i) : T{};
      }
    }
  });
  return packed;
}

}  // namespace

absl::StatusOr<BlockWeights> BlockWeights::Pack(const BlockFormat& format, const Tensor& levels,
                                                const Tensor& scales, const Tensor& zero_points,
                                                Allocator& allocator) {
  const int64_t columns = format.columns;
  const int64_t blocks = format.blocks();
  const int64_t bits = format.bits;
  const auto pack_floats = [&](const Tensor& floats,
                               std::string_view name) -> absl::StatusOr<Tensor> {
    WEFT_RETURN_IF_ERROR(RequireElements(floats, DType::kFloat32, {columns, blocks}, name));
    return InPanels<float>(columns, blocks, allocator, [&](int64_t column, int64_t block) {
      return floats.data<float>()[(column * blocks) + block];
    });
  };
  BlockWeights result;
  result.format_ = format;
  WEFT_RETURN_IF_ERROR(
      RequireElements(levels, DType::kUint8, {columns, blocks, format.block_size * bits / 8}, "B"));
  const int64_t words = blocks * format.block_size * bits / kWordBits;
  const auto word_at = [&](int64_t column, int64_t i) {
    uint32_t word = 0;
    std::memcpy(&word, levels.data() + (((column * words) + i) * sizeof(word)), sizeof(word));
    return word;
  };
  WEFT_ASSIGN_OR_RETURN(result.words_, InPanels<uint32_t>(columns, words, allocator, word_at));
  WEFT_ASSIGN_OR_RETURN(result.scales_, pack_floats(scales, "scales"));
  if (zero_points.dtype() == DType::kUint8) {
    const int64_t bytes = ((blocks * bits) + 7) / 8;
    WEFT_RETURN_IF_ERROR(
        RequireElements(zero_points, DType::kUint8, {columns, bytes}, "zero_points"));
    const auto level_at = [&](int64_t column, int64_t block) {
      const uint8_t byte = zero_points.data<uint8_t>()[(column * bytes) + (block * bits / 8)];
      return static_cast<uint8_t>((byte >> (block * bits % 8)) & ((1 << bits) - 1));
    };
    WEFT_ASSIGN_OR_RETURN(result.zero_points_,
                          InPanels<uint8_t>(columns, blocks, allocator, level_at));
  } else if (zero_points) {
    WEFT_ASSIGN_OR_RETURN(result.zero_points_, pack_floats(zero_points, "zero_points"));
  }
  return result;
}

inline void BlockWeights::ReadZeroPoints(int64_t block, float* out) const {
  const auto read = [=](const auto* stored) {
    dnn::Fill(out, kPanelColumns,
              [=](int64_t j) { return static_cast<float>(stored[(block * kPanelColumns) + j]); });
  };
  if (zero_points_.dtype() == DType::kUint8) return read(zero_points_.data<uint8_t>());
  if (zero_points_) return read(zero_points_.data<float>());
  const auto middle = static_cast<float>(1 << (format_.bits - 1));
  dnn::Fill(out, kPanelColumns, [=](int64_t) { return middle; });
}

template <int kBits>
void BlockWeights::MultiplyRowOf(const float* row, const float* block_sums, int64_t panel,
                                 float* out) const {
  constexpr int kLevelsInWord = kWordBits / kBits;
  const int64_t blocks = format_.blocks();
  const int64_t block_size = format_.block_size;
  dnn::Vectorized([&] {
    const IntLanes* words =
        reinterpret_cast<const IntLanes*>(words_.data()) + (panel * words_.dim(1) * kVectors);
    const float* a = row;
    Lanes* totals = reinterpret_cast<Lanes*>(out);
    std::fill_n(out, kPanelColumns, 0.0f);
    for (int64_t block = 0; block < blocks; ++block) {
      Lanes sums[kVectors] = {};
      for (int64_t k = 0; k < block_size; k += kLevelsInWord, words += kVectors) {
#pragma GCC unroll 16
        for (int i = 0; i < kLevelsInWord; ++i, ++a) {
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) {
            const IntLanes level = (words[v] >> (i * kBits)) & ((1 << kBits) - 1);
            sums[v] += __builtin_convertvector(level, Lanes) * *a;
          }
        }
      }
      // The zero point comes off the block's sum, and not off each level.
      const int64_t index = (panel * blocks) + block;
      float zeros[kPanelColumns];
      ReadZeroPoints(index, zeros);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        totals[v] += (sums[v] - (reinterpret_cast<Lanes*>(zeros)[v] * block_sums[block])) *
                     reinterpret_cast<const Lanes*>(scales_.data())[(index * kVectors) + v];
      }
    }
  });
}

void BlockWeights::MultiplyRow(const float* row, const float* block_sums, int64_t panel,
                               float* out) const {
  if (format_.bits == 2) return MultiplyRowOf<2>(row, block_sums, panel, out);
  if (format_.bits == 4) return MultiplyRowOf<4>(row, block_sums, panel, out);
  MultiplyRowOf<8>(row, block_sums, panel, out);
}

void BlockWeights::Expand(int64_t panel, float* out, int64_t stride) const {
  const auto bits = static_cast<int>(format_.bits);
  const int32_t mask = (1 << bits) - 1;
  const int64_t blocks = format_.blocks();
  const int64_t words_in_block = format_.block_size * bits / kWordBits;
  dnn::Vectorized([=, this] {
    const int32_t* words = words_.data<int32_t>() + (panel * words_.dim(1) * kPanelColumns);
    float* row = out;
    for (int64_t index = panel * blocks; index < (panel + 1) * blocks; ++index) {
      const float* scales = scales_.data<float>() + (index * kPanelColumns);
      float zeros[kPanelColumns];
      ReadZeroPoints(index, zeros);
      for (int64_t i = 0; i < words_in_block; ++i, words += kPanelColumns) {
        for (int shift = 0; shift < kWordBits; shift += bits, row += stride) {
          dnn::Fill(row, kPanelColumns, [&](int64_t j) {
            return (static_cast<float>((words[j] >> shift) & mask) - zeros[j]) * scales[j];
          });
        }
      }
    }
  });
}

}  // namespace weft::quantized
