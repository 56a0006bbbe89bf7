#include "core/kernels/dnn/avx2_products.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/rows.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace weft::dnn::avx2 {
namespace {

constexpr int64_t kLanes = 8;
// A panel is this many columns, and one of its rows a cache line. A tile of the product is a panel
// wide and this many rows high, which fills 12 of the 16 registers.
constexpr int64_t kWidth = 16;
constexpr int kTileRows = 6;
// A block is this many rows of a panel, and stays in the first-level cache. The part of A that it
// meets, and the results of this many columns, stay in the second.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kMostRows = 24 * kTileRows;
constexpr int64_t kMostColumns = 256;
// A tile of a product by a transpose also has 12 sums, each of a vector of partial ones. The rows
// of A that it meets stay in the second-level cache, if they are no more floats than this.
constexpr int kDotRows = 3;
constexpr int64_t kDotColumns = 4;
constexpr int64_t kDotBand = 1 << 16;
// Multiplications that are worth another thread.
constexpr int64_t kGrain = 1 << 17;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Tile {
  const float* a;
  int64_t a_stride;
  const float* block;
  int64_t depth;
  // To be fetched meanwhile: `ahead_step` floats at each step of the loop.
  const float* ahead;
  int64_t ahead_step;
  float* y;
  int64_t y_stride;
  int64_t columns;
  const float* bias;
  bool accumulate;
};

#ifdef __x86_64__
[[gnu::target("avx2")]] __m256i FirstLanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

struct WholeLoad {
  [[gnu::target("avx2")]] __m256 operator()(const float* x) const { return _mm256_loadu_ps(x); }
};

struct MaskedLoad {
  [[gnu::target("avx2")]] __m256 operator()(const float* x) const {
    return _mm256_maskload_ps(x, mask);
  }
  __m256i mask;
};

// With more than one panel, their blocks follow each other and nothing is prefetched.
template <int kRows, int kPanels = 1>
[[gnu::target("avx2,fma")]] void MultiplyTile(const Tile& tile) {
  __m256 sums[kRows][2 * kPanels] = {};
  const float* ahead = tile.ahead;
#pragma GCC unroll 2
  for (int64_t k = 0; k < tile.depth; ++k, ahead += tile.ahead_step) {
    if constexpr (kPanels == 1) __builtin_prefetch(ahead, /*rw=*/0, /*locality=*/2);
#pragma GCC unroll 4
    for (int64_t panel = 0; panel < kPanels; ++panel) {
      const float* b = tile.block + (((panel * tile.depth) + k) * kWidth);
      const __m256 left = _mm256_load_ps(b);
      const __m256 right = _mm256_load_ps(b + kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const __m256 a = _mm256_set1_ps(tile.a[(row * tile.a_stride) + k]);
        sums[row][2 * panel] = _mm256_fmadd_ps(a, left, sums[row][2 * panel]);
        sums[row][(2 * panel) + 1] = _mm256_fmadd_ps(a, right, sums[row][(2 * panel) + 1]);
      }
    }
  }

#pragma GCC unroll 8
  for (int half = 0; half < 2 * kPanels; ++half) {
    const int64_t first = half * kLanes;
    if (first >= tile.columns) break;
    const __m256i mask = FirstLanes(tile.columns - first);
    const __m256 bias =
        tile.bias != nullptr ? _mm256_maskload_ps(tile.bias + first, mask) : __m256{};
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      float* y = tile.y + (row * tile.y_stride) + first;
      __m256 result = sums[row][half] + bias;
      if (tile.accumulate) result += _mm256_maskload_ps(y, mask);
      // Some processors take long over a masked store.
      first + kLanes <= tile.columns ? _mm256_storeu_ps(y, result)
                                     : _mm256_maskstore_ps(y, mask, result);
    }
  }
}

// Here `block` is up to kDotColumns rows of B.
template <int kRows>
[[gnu::target("avx2,fma")]] void DotTile(const Tile& tile) {
  // Where columns are lacking, the last is done again.
  const float* b[kDotColumns];
  for (int64_t i = 0; i < kDotColumns; ++i) {
    b[i] = tile.block + (std::min(i, tile.columns - 1) * tile.depth);
  }
  __m256 sums[kRows][kDotColumns] = {};
  const auto step = [&](int64_t k, auto load) __attribute__((target("avx2,fma"), always_inline)) {
    __m256 a[kRows];
#pragma GCC unroll 3
    for (int row = 0; row < kRows; ++row) a[row] = load(tile.a + (row * tile.a_stride) + k);
#pragma GCC unroll 4
    for (int i = 0; i < kDotColumns; ++i) {
      const __m256 column = load(b[i] + k);
#pragma GCC unroll 3
      for (int row = 0; row < kRows; ++row) {
        sums[row][i] = _mm256_fmadd_ps(a[row], column, sums[row][i]);
      }
    }
  };
  int64_t k = 0;
  for (const float* ahead = tile.ahead; k + kLanes <= tile.depth; k += kLanes) {
    __builtin_prefetch(ahead, /*rw=*/0, /*locality=*/2);
    // With few tiles to share it out, that is two lines for each step.
    __builtin_prefetch(ahead + (tile.ahead_step / 2), /*rw=*/0, /*locality=*/2);
    ahead += tile.ahead_step;
    step(k, WholeLoad());
  }
  if (k < tile.depth) step(k, MaskedLoad{FirstLanes(tile.depth - k)});

#pragma GCC unroll 3
  for (int row = 0; row < kRows; ++row) {
    const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[row][0], sums[row][1]),
                                         _mm256_hadd_ps(sums[row][2], sums[row][3]));
    const __m128i mask = _mm256_castsi256_si128(FirstLanes(tile.columns));
    float* y = tile.y + (row * tile.y_stride);
    __m128 result = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    if (tile.bias != nullptr) result += _mm_maskload_ps(tile.bias, mask);
    if (tile.accumulate) result += _mm_maskload_ps(y, mask);
    tile.columns == kDotColumns ? _mm_storeu_ps(y, result) : _mm_maskstore_ps(y, mask, result);
  }
}
#else
template <int kRows, int kPanels = 1>
void MultiplyTile(const Tile&) {
  LOG(FATAL) << "this processor lacks AVX2";
}
template <int kRows>
void DotTile(const Tile& tile) {
  MultiplyTile<kRows>(tile);
}
#endif

constexpr std::array kPanelLoops = {MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>,
                                    MultiplyTile<4>, MultiplyTile<5>, MultiplyTile<kTileRows>};
// A product of up to three rows is bound by memory. The processor's own prefetcher, given several
// streams, reads 40% faster than any prefetching of one.
struct WideLoop {
  void (*run)(const Tile&);
  int64_t panels;
};
constexpr std::array<WideLoop, 3> kWideLoops = {
    {{MultiplyTile<1, 4>, 4}, {MultiplyTile<2, 2>, 2}, {MultiplyTile<3, 2>, 2}}};
constexpr std::array kDotLoops = {DotTile<1>, DotTile<2>, DotTile<kDotRows>};

// Runs `tile` on `rows` rows, with loops[i] for a height of i + 1. The heights are alike, since a
// low tile cannot hide the latency of its additions. The tiles share out the fetching of what is
// ahead, which is `ahead_width` floats for each of a loop's `steps`.
void RunDown(std::span<void (*const)(const Tile&)> loops, Tile tile, int64_t rows, int64_t steps,
             int64_t ahead_width) {
  const int64_t tiles = DivideUp(rows, std::ssize(loops));
  tile.ahead_step = static_cast<int64_t>(std::bit_ceil<uint64_t>(DivideUp(ahead_width, tiles)));
  const int64_t low = rows / tiles;
  const int64_t high_tiles = rows % tiles;
  for (int64_t i = 0;;) {
    const int64_t height = i < high_tiles ? low + 1 : low;
    loops[height - 1](tile);
    if (++i == tiles) return;
    tile.a += height * tile.a_stride;
    tile.y += height * tile.y_stride;
    if ((i + 1) * tile.ahead_step <= ahead_width) tile.ahead += tile.ahead_step * steps;
  }
}

// Shares out a product in bands of rows, and in strips of `width` columns. `multiply` gets the
// first row and their number, and a range of strips.
void ForEachPart(int64_t rows, int64_t depth, int64_t columns, int64_t most_rows, int64_t width,
                 Activation activation, float* y,
                 absl::FunctionRef<void(int64_t, int64_t, int64_t, int64_t)> multiply) {
  if (rows == 0) return;
  const int64_t strips = DivideUp(columns, width);
  const int64_t band = DivideUp(rows, DivideUp(rows, most_rows));
  const int64_t grain = DivideUp(kGrain, band * depth * width);
  ParallelFor(0, DivideUp(rows, band) * strips, grain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t row = begin / strips * band;
      const int64_t height = std::min(band, rows - row);
      const int64_t strip = begin % strips;
      const int64_t count = std::min({end - begin, strips - strip, kMostColumns / width});
      multiply(row, height, strip, strip + count);
      for (int64_t i = row; activation != Activation::kNone && i < row + height; ++i) {
        float* part = y + (i * columns) + (strip * width);
        ActivateRow(activation, part, part, std::min(count * width, columns - (strip * width)));
      }
      begin += count;
    }
  });
}

}  // namespace

#ifdef __x86_64__
bool CanRun() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool IsFastest() { return CanRun() && !__builtin_cpu_supports("avx512vl"); }
#else
bool CanRun() { return false; }
bool IsFastest() { return false; }
#endif

int64_t Panels::OffsetOf(int64_t k, int64_t panel) const {
  return ((k * DivideUp(columns_, kWidth)) + (panel * std::min(kBlockDepth, depth_ - k))) * kWidth;
}

absl::StatusOr<Panels> Panels::Pack(const Tensor& b) {
  Panels packed(b.dim(0), b.dim(1));
  const int64_t panels = DivideUp(packed.columns_, kWidth);
  // The spare block at the end is only prefetched.
  const int64_t rows = (panels * packed.depth_) + std::min(kBlockDepth, packed.depth_);
  WEFT_ASSIGN_OR_RETURN(packed.elements_, Tensor::Allocate(DType::kFloat32, {rows, kWidth}));
  ParallelFor(0, packed.depth_, DivideUp(kGrain, packed.columns_), [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      const int64_t within = k % kBlockDepth;
      for (int64_t panel = 0; panel < panels; ++panel) {
        const float* from = b.data<float>() + (k * packed.columns_) + (panel * kWidth);
        float* to = packed.elements_.mutable_data<float>() + packed.OffsetOf(k - within, panel) +
                    (within * kWidth);
        const int64_t count = std::min(kWidth, packed.columns_ - (panel * kWidth));
        std::fill(std::copy_n(from, count, to), to + kWidth, 0.0F);
      }
    }
  });
  return packed;
}

void Panels::Multiply(const float* a, int64_t rows, const Epilogue& epilogue, float* y) const {
  ForEachPart(rows, depth_, columns_, kMostRows, kWidth, epilogue.activation, y,
              [&](int64_t row, int64_t height, int64_t first, int64_t end) {
                MultiplyPart(a + (row * depth_), height, first, end, epilogue,
                             y + (row * columns_));
              });
}

void Panels::MultiplyPart(const float* a, int64_t rows, int64_t first_panel, int64_t end_panel,
                          const Epilogue& epilogue, float* y) const {
  const float* elements = elements_.data<float>();
  for (int64_t k = 0; k < depth_; k += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, depth_ - k);
    const auto tile_at = [&](int64_t panel, int64_t panels) {
      const int64_t column = panel * kWidth;
      return Tile{.a = a + k,
                  .a_stride = depth_,
                  .block = elements + OffsetOf(k, panel),
                  .depth = depth,
                  .y = y + column,
                  .y_stride = columns_,
                  .columns = std::min(panels * kWidth, columns_ - column),
                  .bias = k == 0 && epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
                  .accumulate = k > 0 || epilogue.accumulate};
    };
    int64_t panel = first_panel;
    if (rows <= std::ssize(kWideLoops)) {
      const auto [run, panels] = kWideLoops[rows - 1];
      for (; panel + panels <= end_panel; panel += panels) run(tile_at(panel, panels));
    }
    for (; panel < end_panel; ++panel) {
      Tile tile = tile_at(panel, 1);
      tile.ahead = elements + (panel + 1 < end_panel ? OffsetOf(k, panel + 1)
                               : k + depth < depth_  ? OffsetOf(k + depth, first_panel)
                                                     : OffsetOf(0, end_panel));
      RunDown(kPanelLoops, tile, rows, depth, kWidth);
    }
  }
}

void MultiplyByTransposed(const float* a, int64_t rows, const Tensor& b, const Epilogue& epilogue,
                          float* y) {
  const int64_t columns = b.dim(0);
  const int64_t depth = b.dim(1);
  const auto multiply = [&](int64_t row, int64_t height, int64_t first, int64_t end) {
    for (int64_t column = first * kDotColumns; column < std::min(end * kDotColumns, columns);
         column += kDotColumns) {
      const int64_t next =
          std::max<int64_t>(0, std::min(column + kDotColumns, columns - kDotColumns));
      RunDown(kDotLoops,
              {.a = a + (row * depth),
               .a_stride = depth,
               .block = b.data<float>() + (column * depth),
               .depth = depth,
               .ahead = b.data<float>() + (next * depth),
               .y = y + (row * columns) + column,
               .y_stride = columns,
               .columns = std::min(kDotColumns, columns - column),
               .bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
               .accumulate = epilogue.accumulate},
              height, depth / kLanes, columns < kDotColumns ? 1 : kDotColumns * kLanes);
    }
  };
  const int64_t most_rows = DivideUp(kDotBand, depth * kDotRows) * kDotRows;
  ForEachPart(rows, depth, columns, most_rows, kDotColumns, epilogue.activation, y, multiply);
}

}  // namespace weft::dnn::avx2
