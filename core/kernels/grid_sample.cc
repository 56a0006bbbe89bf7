// GridSample.

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/choice.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/resize_axis.h"

namespace weft::kernels {
namespace {

// A point reads up to four pixels along each axis, so its cost grows as a power of this.
constexpr int kMaxSpatialAxes = 5;

enum class Padding : uint8_t { kZeros, kBorder, kReflection };

struct Sampling {
  // The pixel that stands for number `index` of an axis of `size`, or -1 for a zero.
  int64_t Pixel(int64_t index, int64_t size) const {
    if (index >= 0 && index < size) return index;
    if (padding == Padding::kZeros) return -1;
    if (padding == Padding::kBorder || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
    // The mirror is at the centre of the last pixel if corners are aligned, or else at its edge.
    const int64_t period = 2 * (align_corners ? size - 1 : size);
    const int64_t phase = ((index % period) + period) % period;
    return phase < size ? phase : period - phase - (align_corners ? 0 : 1);
  }

  Interpolation interpolation;
  Padding padding;
  bool align_corners;
};

template <typename T>
struct Tap {
  int64_t offset;
  T weight;
};

// Replaces the taps from `first` on with their combinations with the pixels round `coordinate`,
// along the next axis inward.
template <typename T>
void AddAxis(const Sampling& sampling, T coordinate, int64_t size, size_t first,
             std::vector<Tap<T>>& taps) {
  const T scaled = sampling.align_corners ? (coordinate + 1) / 2 * static_cast<T>(size - 1)
                                          : (((coordinate + 1) * static_cast<T>(size)) - 1) / 2;
  // A NaN counts as far away.
  constexpr double kFar = 0x1p52;
  const double x = scaled > -kFar ? std::min<double>(scaled, kFar) : -kFar;
  const bool nearest = sampling.interpolation == Interpolation::kNearest;
  const bool cubic = sampling.interpolation == Interpolation::kCubic;
  const auto base = static_cast<int64_t>(nearest ? std::nearbyint(x) : std::floor(x));
  const int64_t reach = cubic ? 2 : 1;
  const size_t last = taps.size();
  for (int64_t i = base + 1 - reach; i <= (nearest ? base : base + reach); ++i) {
    const int64_t pixel = sampling.Pixel(i, size);
    if (pixel < 0) continue;
    const double distance = nearest ? 0 : std::abs(static_cast<double>(i) - x);
    const auto weight = static_cast<T>(cubic ? CubicWeight(distance, -0.75) : 1 - distance);
    for (size_t k = first; k < last; ++k) {
      taps.push_back({(taps[k].offset * size) + pixel, taps[k].weight * weight});
    }
  }
  taps.erase(taps.begin() + first, taps.begin() + last);
}

// The taps of a block of points are worked out once, and then serve every channel.
template <typename T>
void Sample(const Sampling& sampling, const Tensor& x, const T* grid, Tensor& out) {
  constexpr int64_t kBlock = 256;
  const int axes = x.rank() - 2;
  const int64_t channels = x.dim(1);
  const int64_t pixels = Product(x.shape(), 2, x.rank());
  const int64_t points = Product(out.shape(), 2, out.rank());
  ParallelFor(0, x.dim(0) * points, GrainFor(8 * channels), [&](int64_t begin, int64_t end) {
    std::vector<Tap<T>> taps;
    std::vector<size_t> starts;
    while (begin < end) {
      const int64_t count = std::min({kBlock, end - begin, points - (begin % points)});
      taps.clear();
      starts.assign(1, 0);
      for (int64_t point = begin; point < begin + count; ++point) {
        taps.push_back({0, 1});
        for (int a = 0; a < axes; ++a) {
          AddAxis(sampling, grid[(point * axes) + axes - 1 - a], x.dim(2 + a), starts.back(), taps);
        }
        starts.push_back(taps.size());
      }
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t plane = (begin / points * channels) + c;
        const T* from = x.data<T>() + (plane * pixels);
        T* to = out.mutable_data<T>() + (plane * points) + (begin % points);
        for (int64_t i = 0; i < count; ++i) {
          T sum = 0;
          for (size_t k = starts[i]; k < starts[i + 1]; ++k)
            sum += from[taps[k].offset] * taps[k].weight;
          to[i] = sum;
        }
      }
      begin += count;
    }
  });
}

absl::Status GridSample(const Sampling& sampling, KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& given = context.input(1);
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > kMaxSpatialAxes) {
    return InvalidArgument("the input is ", x.type_string(), ", but must have from 3 to ",
                           kMaxSpatialAxes + 2, " dimensions");
  }
  if (!IsReal(given.dtype()) || given.rank() != x.rank() || given.dim(0) != x.dim(0) ||
      given.shape().back() != axes) {
    return InvalidArgument("the grid is ", given.type_string(),
                           ", but must be real, have the rank ", "and batch of ", x.type_string(),
                           ", and end with the size ", axes);
  }
  Shape shape = {x.dim(0), x.dim(1)};
  for (int a = 0; a < axes; ++a) shape.push_back(given.dim(1 + a));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), std::move(shape)));
  if (out->size() == 0) return absl::OkStatus();
  if (x.size() == 0) return InvalidArgument(x.type_string(), " has no pixel to sample");
  WEFT_ASSIGN_OR_RETURN(const Tensor grid, Convert(given, x.dtype(), context.allocator()));
  return WithFloatType(x.dtype(), [&]<typename T>(T) {
    Sample(sampling, x, grid.data<T>(), *out);
    return absl::OkStatus();
  });
}

KernelOr CreateGridSample(KernelSetup& setup) {
  // Opset 20 renamed the modes, and files are found with either set of names.
  constexpr Interpolation kModes[] = {Interpolation::kLinear, Interpolation::kNearest,
                                      Interpolation::kCubic, Interpolation::kLinear,
                                      Interpolation::kCubic};
  WEFT_ASSIGN_OR_RETURN(
      const int mode,
      ReadChoice<int>(setup, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}));
  Sampling sampling = {.interpolation = kModes[mode]};
  WEFT_ASSIGN_OR_RETURN(sampling.padding, ReadChoice<Padding>(setup, "padding_mode",
                                                              {"zeros", "border", "reflection"}));
  WEFT_ASSIGN_OR_RETURN(sampling.align_corners, ReadFlag(setup, "align_corners", false));
  return MakeKernel([sampling](KernelContext& context) { return GridSample(sampling, context); });
}

}  // namespace

void RegisterGridSample(KernelRegistry& registry) {
  registry.Register(Taking(kFloatTypes, PureOp("GridSample", 2, 2, CreateGridSample)));
}

}  // namespace weft::kernels
