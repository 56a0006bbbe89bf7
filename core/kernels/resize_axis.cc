#include "core/kernels/resize_axis.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace weft::kernels {
namespace {

using Coordinates = ResizeMethod::Coordinates;
using Rounding = ResizeMethod::Rounding;

// Where output pixel `x` lies in the input. Division comes last, so that ties are exact.
double Locate(const ResizeAxis& axis, Coordinates coordinates, double x) {
  const auto in = static_cast<double>(axis.in);
  const double centre = (x + 0.5) * in / axis.length;
  const double corners = axis.out > 1 ? x * (in - 1) / (axis.length - 1) : 0;
  switch (coordinates) {
    case Coordinates::kHalfPixel:
      return centre - 0.5;
    case Coordinates::kHalfPixelSymmetric:
      return (in / 2 * (1 - (static_cast<double>(axis.out) / axis.length))) + centre - 0.5;
    case Coordinates::kPytorchHalfPixel:
      return axis.out > 1 ? centre - 0.5 : 0;
    case Coordinates::kAlignCorners:
      return corners;
    case Coordinates::kCrop:
      return (axis.start * (in - 1)) +
             ((axis.end - axis.start) * (axis.out > 1 ? corners : (in - 1) / 2));
    case Coordinates::kHalfPixelForNearest:
      return centre;
    case Coordinates::kAsymmetric:
      break;
  }
  return x * in / axis.length;
}

double Round(const ResizeAxis& axis, Rounding rounding, double x) {
  switch (rounding) {
    case Rounding::kHalfDown:
      return std::ceil(x - 0.5);
    case Rounding::kHalfUp:
      return std::floor(x + 0.5);
    case Rounding::kUp:
      return std::ceil(x);
    case Rounding::kUpIfShrinking:
      return axis.out < axis.in ? std::ceil(x) : std::floor(x);
    case Rounding::kDown:
      break;
  }
  return std::floor(x);
}

// Appends the `taps.count` pixels round `x`, under a filter that is widened by 1 / `sharpness`.
void AddFilter(const ResizeMethod& method, int64_t size, double x, double sharpness,
               ResizeTaps& taps) {
  const int64_t first = static_cast<int64_t>(std::floor(x)) + 1 - (taps.count / 2);
  double total = 0;
  for (int64_t i = first; i < first + taps.count; ++i) {
    const double distance = std::abs(static_cast<double>(i) - x) * sharpness;
    double weight = method.interpolation == Interpolation::kCubic
                        ? CubicWeight(distance, method.cubic_a)
                        : std::max(0.0, 1 - distance);
    if (method.exclude_outside && (i < 0 || i >= size)) weight = 0;
    taps.indices.push_back(std::clamp<int64_t>(i, 0, size - 1));
    taps.weights.push_back(weight);
    total += weight;
  }
  for (double& weight : std::span(taps.weights).last(taps.count)) weight /= total;
}

}  // namespace

double CubicWeight(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) return ((((a + 2) * x) - (a + 3)) * x * x) + 1;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

ResizeTaps ResizeAxis::Taps(const ResizeMethod& method) const {
  const auto last = static_cast<double>(in - 1);
  const double sharpness = method.antialias ? std::min(1.0, length / static_cast<double>(in)) : 1;
  ResizeTaps taps;
  if (method.interpolation != Interpolation::kNearest) {
    const double radius = method.interpolation == Interpolation::kCubic ? 2 : 1;
    taps.count = 2 * static_cast<int64_t>(std::ceil(radius / sharpness));
  }
  for (int64_t i = 0; i < out; ++i) {
    double x = Locate(*this, method.coordinates, static_cast<double>(i));
    // Scales and crops are float32, so a third times three must count as one.
    const double coarse = std::abs(x) < 0x1p20 ? static_cast<float>(x) : x;
    if (method.coordinates == Coordinates::kCrop && !(coarse >= 0 && coarse <= last)) {
      taps.outside.push_back(i);
      x = 0;
    } else if (method.interpolation == Interpolation::kNearest) {
      x = std::clamp(Round(*this, method.rounding, coarse), 0.0, last);
    }
    if (method.interpolation == Interpolation::kNearest) {
      taps.indices.push_back(static_cast<int64_t>(x));
    } else {
      AddFilter(method, in, x, sharpness, taps);
    }
  }
  return taps;
}

}  // namespace weft::kernels
