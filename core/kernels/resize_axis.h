// The geometry of Resize along one axis: which input pixels make each output pixel.

#ifndef CORE_KERNELS_RESIZE_AXIS_H_
#define CORE_KERNELS_RESIZE_AXIS_H_

#include <cstdint>
#include <vector>

namespace weft::kernels {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };

// The weight of a pixel that lies `distance` from the point sampled, by Keys's cubic convolution.
double CubicWeight(double distance, double a);

struct ResizeMethod {
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kCrop,
    kHalfPixelForNearest,
  };
  enum class Rounding : uint8_t {
    kHalfDown,
    kHalfUp,
    kDown,
    kUp,
    kUpIfShrinking,  // Before opset 11.
  };

  Interpolation interpolation = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  Rounding rounding = Rounding::kUpIfShrinking;
  float cubic_a = -0.75f;
  bool antialias = false;
  bool exclude_outside = false;
};

// For each output pixel in turn, `count` input pixels. With kNearest there are no weights.
struct ResizeTaps {
  int64_t count = 1;
  std::vector<int64_t> indices;
  std::vector<double> weights;
  std::vector<int64_t> outside;  // The output pixels that a crop takes from beyond the input.
};

struct ResizeAxis {
  bool is_unchanged() const { return in == out && length == in && start == 0 && end == 1; }

  // Neither size may be 0.
  ResizeTaps Taps(const ResizeMethod& method) const;

  int64_t in = 0;
  int64_t out = 0;
  double length = 0;  // `in` times the scale, of which `out` is a rounding.
  double start = 0;   // Of a crop, as fractions of the input.
  double end = 1;
};

}  // namespace weft::kernels

#endif  // CORE_KERNELS_RESIZE_AXIS_H_
