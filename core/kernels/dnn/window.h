// The geometry of the window that a convolution or a pool slides over its input.

#ifndef CORE_KERNELS_DNN_WINDOW_H_
#define CORE_KERNELS_DNN_WINDOW_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/graph/attributes.h"

namespace weft::dnn {

inline constexpr int kMaxSpatialRank = 3;

struct WindowAxis {
  int64_t input = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;
  int64_t output = 1;
};

using Window = absl::InlinedVector<WindowAxis, kMaxSpatialRank>;

// A node's attributes kernel_shape, strides, dilations, pads, auto_pad and ceil_mode.
class WindowAttributes {
 public:
  static absl::StatusOr<WindowAttributes> Read(const Attributes& attributes);

  // Empty if the node has none.
  const std::vector<int64_t>& kernel_shape() const { return kernel_shape_; }

  // Places a window of sizes `kernel` on an input of shape [N,C,...].
  absl::StatusOr<Window> Place(std::span<const int64_t> input,
                               std::span<const int64_t> kernel) const;

  // The window of the convolution that ConvTranspose is the transpose of: each axis's `output` is
  // a size of `input`, and its `input` a size of the result. The last two may be empty.
  absl::StatusOr<Window> PlaceTransposed(std::span<const int64_t> input,
                                         std::span<const int64_t> kernel,
                                         std::span<const int64_t> output_padding,
                                         std::span<const int64_t> output_shape) const;

 private:
  // A window with the given kernel, strides, dilations and pads, and `input`'s sizes.
  absl::StatusOr<Window> Start(std::span<const int64_t> input,
                               std::span<const int64_t> kernel) const;

  std::vector<int64_t> kernel_shape_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> dilations_;
  std::vector<int64_t> pads_;
  std::string auto_pad_;
  bool ceil_mode_ = false;
};

// The attribute `group` of a convolution.
absl::StatusOr<int64_t> ReadGroups(const Attributes& attributes);

// An error unless `weights` is the shape of a convolution's weights in `groups` groups.
absl::Status CheckFilters(std::span<const int64_t> weights, int64_t groups);

// The same, and that they take an input of shape `input`, on which it places their window.
absl::StatusOr<Window> PlaceFilters(const WindowAttributes& attributes,
                                    std::span<const int64_t> input,
                                    std::span<const int64_t> weights, int64_t groups);

// The shape of a convolution's weights, with the groups as an axis of their own if there are
// several.
Shape Grouped(Shape weights, int64_t groups);

// [batch, channels, the window's outputs...].
Shape OutputShape(int64_t batch, int64_t channels, const Window& window);

}  // namespace weft::dnn

#endif  // CORE_KERNELS_DNN_WINDOW_H_
