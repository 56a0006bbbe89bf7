// The elements of an image that a window covers.

#ifndef CORE_KERNELS_DNN_TAPS_H_
#define CORE_KERNELS_DNN_TAPS_H_

#include <algorithm>
#include <cstdint>

#include "core/kernels/dnn/window.h"

namespace weft::dnn {

// Where one output's window meets the input, along one axis.
struct Taps {
  Taps(const WindowAxis& axis, int64_t output) : step(axis.dilation) {
    const int64_t start = (output * axis.stride) - axis.pad_begin;
    const auto taps_before = [&](int64_t position) {
      const int64_t distance = position - start;
      return std::clamp<int64_t>(step == 1 ? distance : (distance + step - 1) / step, 0,
                                 axis.kernel);
    };
    skipped = taps_before(0);
    first = start + (skipped * step);
    count = taps_before(axis.input) - skipped;
    count_with_padding = taps_before(axis.input + axis.pad_end);
  }

  int64_t operator[](int64_t tap) const { return first + (tap * step); }

  int64_t step;
  int64_t skipped;  // Those in the padding before `first`.
  int64_t first;
  int64_t count;
  int64_t count_with_padding;
};

// `window` with axes of size 1 before its own, to make three.
inline Window InThreeAxes(Window window) {
  window.insert(window.begin(), kMaxSpatialRank - window.size(), WindowAxis{});
  return window;
}

// The product of one size over the axes: Volume(window, &WindowAxis::kernel).
inline int64_t Volume(const Window& window, int64_t WindowAxis::* size) {
  int64_t volume = 1;
  for (const WindowAxis& axis : window) volume *= axis.*size;
  return volume;
}

// Calls `visit(tap, offset)` for each tap of output number `position` that is not in the padding.
// All three count in row-major order: over the kernel, the input and the output. `window` is
// InThreeAxes.
template <typename Visit>
void ForEachTap(const Window& window, int64_t position, Visit visit) {
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  const int64_t line = position / width.output;
  const Taps d(window[0], line / height.output);
  const Taps h(height, line % height.output);
  const Taps w(width, position % width.output);
  for (int64_t i = 0; i < d.count; ++i) {
    for (int64_t j = 0; j < h.count; ++j) {
      const int64_t tap = (((d.skipped + i) * height.kernel) + h.skipped + j) * width.kernel;
      const int64_t offset = ((d[i] * height.input) + h[j]) * width.input;
      for (int64_t k = 0; k < w.count; ++k) visit(tap + w.skipped + k, offset + w[k]);
    }
  }
}

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_TAPS_H_
