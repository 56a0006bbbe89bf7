// Kernels that move words of `width` bytes, whatever they mean. Offsets and strides count words.

#ifndef PLUGINS_CUDA_DEVICE_CODE_MOVEMENT_H_
#define PLUGINS_CUDA_DEVICE_CODE_MOVEMENT_H_

#include <cstdint>

#include "plugins/cuda/device_code/memory.h"

namespace weft::cuda {

struct CopyKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithWord(width, [&]<typename T>(T) {
      threads.ForEach(layout.count, [&](int64_t i) {
        const auto at = layout.Locate(i);
        to.at<T>(to_first + at.of[1]) = from.at<T>(from_first + at.of[0]);
      });
    });
  }

  int width;
  Layout<2> layout;
  int64_t from_first, to_first;
  Region from, to;
};

// out[i][j][k] = data[i][indices[j]][k], where `data` is [any, choices, block]. The indices are
// int64, and the host has checked them.
struct GatherKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithWord(width, [&]<typename T>(T) {
      threads.ForEach(count, [&](int64_t i) {
        const int64_t row = i / block;
        const int64_t source = (row / picks * choices) + indices.at<int64_t>(row % picks);
        out.at<T>(i) = data.at<T>((source * block) + (i % block));
      });
    });
  }

  int width;
  int64_t count, choices, picks, block;
  Region data, indices, out;
};

// Zeroes one side of each matrix in a stack. In row r, the second side starts at column r + shift.
struct TriangleKernel {
  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    WithWord(width, [&]<typename T>(T) {
      threads.ForEach(count, [&](int64_t i) {
        const bool is_upper = i % columns >= (i / columns % rows) + shift;
        out.at<T>(i) = is_upper == keep_upper ? x.at<T>(i) : T{};
      });
    });
  }

  int width;
  bool keep_upper;
  int64_t count, rows, columns, shift;
  Region x, out;
};

// Stores int64s that travel with the launch. Unlike a copy, that needs no pinned memory, and
// nothing that outlives the call.
struct StoreKernel {
  static constexpr int kCapacity = 500;  // A launch's arguments may take 4 KiB.

  template <typename Threads>
  WEFT_DEVICE void Run(const Threads& threads) const {
    threads.ForEach(count, [&](int64_t i) { out.at<int64_t>(first + i) = values[i]; });
  }

  int64_t first, count;
  Region out;
  int64_t values[kCapacity];
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_MOVEMENT_H_
