#include "core/kernels/quantized/packed_matrices.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/parallel_for.h"
#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/support.h"

namespace weft::quantized {
namespace {

// Six rows of a panel take 12 of AVX2's 16 registers, and their operands the rest.
constexpr int kPanelColumns = 16;
constexpr int kRowsAtOnce = 6;
constexpr int kPairBytes = 2 * kPanelColumns;

using TileRow = int32_t[Tile::kColumns];

// Multiplies rows of `pairs` pairs by one panel, into the columns of `out` from `column` on.
template <int kRows>
[[gnu::target("avx2")]] void MultiplyWithAvx2(const int16_t* a, const int8_t* panel, int64_t pairs,
                                              TileRow* out, int column) {
  __m256i left[kRows] = {};
  __m256i right[kRows] = {};
  for (int64_t k = 0; k < pairs; ++k) {
    const auto* bytes = reinterpret_cast<const __m128i*>(panel + (k * kPairBytes));
    const __m256i b_left = _mm256_cvtepi8_epi16(_mm_load_si128(bytes));
    const __m256i b_right = _mm256_cvtepi8_epi16(_mm_load_si128(bytes + 1));
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      int32_t pair = 0;
      std::memcpy(&pair, a + (2 * ((i * pairs) + k)), sizeof(pair));
      const __m256i spread = _mm256_set1_epi32(pair);
      left[i] = _mm256_add_epi32(left[i], _mm256_madd_epi16(spread, b_left));
      right[i] = _mm256_add_epi32(right[i], _mm256_madd_epi16(spread, b_right));
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    auto* sums = reinterpret_cast<__m256i*>(out[i] + column);
    _mm256_store_si256(sums, left[i]);
    _mm256_store_si256(sums + 1, right[i]);
  }
}

constexpr std::array kAvx2Loops = {MultiplyWithAvx2<1>, MultiplyWithAvx2<2>, MultiplyWithAvx2<3>,
                                   MultiplyWithAvx2<4>, MultiplyWithAvx2<5>, MultiplyWithAvx2<6>};
static_assert(kAvx2Loops.size() == kRowsAtOnce);

void MultiplyPortably(int rows, const int16_t* a, const int8_t* panel, int64_t pairs, TileRow* out,
                      int column) {
  for (int i = 0; i < rows; ++i) {
    uint32_t sums[kPanelColumns] = {};
    for (int64_t k = 0; k < pairs; ++k, a += 2) {
      const int8_t* b = panel + (k * kPairBytes);
      for (int j = 0; j < kPanelColumns; ++j)
        sums[j] += (a[0] * b[2 * j]) + (a[1] * b[(2 * j) + 1]);
    }
    std::ranges::copy(sums, out[i] + column);
  }
}

}  // namespace

void Centre(const Tensor& x, int64_t first, int64_t size, int32_t zero_point, int16_t* out) {
  const auto centre = [=](const auto* in) {
    dnn::Vectorized([=] {
      dnn::Fill(out, size, [=](int64_t i) { return static_cast<int16_t>(in[i] - zero_point); });
    });
  };
  x.dtype() == DType::kInt8 ? centre(x.data<int8_t>() + first) : centre(x.data<uint8_t>() + first);
}

void CentredRows::Sum(int64_t depth) {
  dnn::Vectorized([&] {
    for (int i = 0; i < count; ++i) {
      const int16_t* row = data + (i * Stride(depth));
      uint32_t sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < depth; ++k) sum += row[k];
      sums[i] = static_cast<int32_t>(sum);
    }
  });
}

absl::StatusOr<PackedMatrices> PackedMatrices::Pack(const Tensor& b, int64_t count, int64_t depth,
                                                    int64_t columns, bool transposed,
                                                    Allocator& allocator) {
  PackedMatrices result;
  result.dtype_ = b.dtype();
  result.columns_ = columns;
  const int64_t panels = (columns + kPanelColumns - 1) / kPanelColumns;
  const int64_t pairs = CentredRows::Stride(depth) / 2;
  WEFT_ASSIGN_OR_RETURN(
      result.panels_,
      Tensor::Allocate(DType::kInt8, {count, panels, pairs, kPanelColumns, 2}, allocator));
  if (result.panels_.size() == 0) return result;

  const uint8_t flip = b.dtype() == DType::kUint8 ? 0x80 : 0;
  const int64_t row_stride = transposed ? 1 : columns;
  const int64_t column_stride = transposed ? depth : 1;
  const int64_t panel_bytes = pairs * kPairBytes;
  ParallelFor(0, count * panels, kernels::GrainFor(panel_bytes), [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t first = panel % panels * kPanelColumns;
      const int64_t width = std::min<int64_t>(kPanelColumns, columns - first);
      const uint8_t* from =
          b.data<uint8_t>() + (panel / panels * depth * columns) + (first * column_stride);
      uint8_t* to = result.panels_.mutable_data<uint8_t>() + (panel * panel_bytes);
      std::fill_n(to, panel_bytes, 0);
      for (int64_t k = 0; k < depth; ++k) {
        uint8_t* row = to + (k / 2 * kPairBytes) + (k % 2);
        for (int64_t j = 0; j < width; ++j) {
          row[2 * j] = from[(k * row_stride) + (j * column_stride)] ^ flip;
        }
      }
    }
  });
  return result;
}

void PackedMatrices::Multiply(const CentredRows& a, int64_t matrix, int64_t first,
                              const int32_t* zero_points, Tile& tile, Loop loop) const {
  tile.rows = a.count;
  tile.columns = static_cast<int>(std::min<int64_t>(Tile::kColumns, columns_ - first));
  const bool avx2 = loop == Loop::kFastest && __builtin_cpu_supports("avx2");
  const int64_t pairs = panels_.dim(2);
  for (int column = 0; column < tile.columns; column += kPanelColumns) {
    const int64_t index = (matrix * panels_.dim(1)) + ((first + column) / kPanelColumns);
    const int8_t* panel = panels_.data<int8_t>() + (index * pairs * kPairBytes);
    for (int row = 0; row < a.count; row += kRowsAtOnce) {
      const int rows = std::min(kRowsAtOnce, a.count - row);
      const int16_t* left = a.data + (row * pairs * 2);
      if (avx2) {
        kAvx2Loops[rows - 1](left, panel, pairs, tile.sums + row, column);
      } else {
        MultiplyPortably(rows, left, panel, pairs, tile.sums + row, column);
      }
    }
  }

  const int32_t lowered = dtype_ == DType::kUint8 ? 128 : 0;
  const auto is_zero = [=](int32_t zero_point) { return zero_point == lowered; };
  if (std::all_of(zero_points, zero_points + tile.columns, is_zero)) return;
  dnn::Vectorized([&] {
    for (int i = 0; i < tile.rows; ++i) {
      int32_t* sums = tile.sums[i];
      dnn::Fill(sums, tile.columns, [=, row_sum = static_cast<uint32_t>(a.sums[i])](int64_t j) {
        return static_cast<int32_t>(sums[j] - (row_sum * (zero_points[j] - lowered)));
      });
    }
  });
}

}  // namespace weft::quantized
