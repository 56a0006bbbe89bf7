// The operators of object detectors: RoiAlign and NonMaxSuppression.

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/choice.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"

namespace weft::kernels {
namespace {

// The time that a region takes grows with these, whatever the image's size.
constexpr int64_t kMaxSamplingRatio = 1024;
constexpr double kMaxCoordinate = 1 << 24;

enum class Pooling : uint8_t { kAverage, kMax };

struct RoiOptions {
  Pooling pooling;
  bool half_pixel;
  int64_t height, width;
  int64_t sampling_ratio;  // 0 for about one sample to a pixel.
  float scale;
};

// The points at which one region is sampled along one axis.
template <typename T>
struct Bins {
  struct Sample {
    int64_t low, high;
    T fraction;  // The weight of `high`.
  };

  Bins(const RoiOptions& options, T from, T to, int64_t count, int64_t size) : inside(count) {
    const T shift = options.half_pixel ? 0.5 : 0;
    const T start = (from * options.scale) - shift;
    const T extent = (to * options.scale) - shift - start;
    const T step = (options.half_pixel ? extent : std::max<T>(extent, 1)) / static_cast<T>(count);
    samples = options.sampling_ratio > 0
                  ? options.sampling_ratio
                  : std::max<int64_t>(static_cast<int64_t>(std::ceil(step)), 0);
    for (int64_t bin = 0; bin < count; ++bin) {
      for (int64_t i = 0; i < samples; ++i) {
        const T x = start + (bin * step) + ((i + T{0.5}) * step / static_cast<T>(samples));
        if (x < -1 || x > size || size == 0) continue;
        const int64_t low = std::clamp<int64_t>(static_cast<int64_t>(x), 0, size - 1);
        const int64_t high = std::min(low + 1, size - 1);
        inside[bin].push_back({low, high, high == low ? 0 : std::max<T>(x, 0) - low});
      }
    }
  }

  int64_t samples;                          // In each bin. Those outside the image are zeros.
  std::vector<std::vector<Sample>> inside;  // By bin.
};

// ONNX's maximum is over the four weighted corners of each sample, and not over their sums.
template <typename T>
T PoolBin(Pooling pooling, const T* plane, int64_t width,
          const std::vector<typename Bins<T>::Sample>& rows,
          const std::vector<typename Bins<T>::Sample>& columns, int64_t samples) {
  const int64_t inside = std::ssize(rows) * std::ssize(columns);
  if (inside == 0) return 0;
  T sum = 0;
  T peak = inside < samples ? 0 : -std::numeric_limits<T>::infinity();
  for (const auto& y : rows) {
    const T* above = plane + (y.low * width);
    const T* below = plane + (y.high * width);
    for (const auto& x : columns) {
      const T a = (1 - y.fraction) * (1 - x.fraction) * above[x.low];
      const T b = (1 - y.fraction) * x.fraction * above[x.high];
      const T c = y.fraction * (1 - x.fraction) * below[x.low];
      const T d = y.fraction * x.fraction * below[x.high];
      if (pooling == Pooling::kMax) {
        peak = std::max({peak, a, b, c, d});
      } else {
        sum += a + b + c + d;
      }
    }
  }
  return pooling == Pooling::kMax ? peak : sum / static_cast<T>(samples);
}

template <typename T>
absl::Status AlignRegions(const RoiOptions& options, const Tensor& x, const Tensor& rois,
                          const Shape& images, Tensor& out) {
  for (const T value : rois.values<T>()) {
    if (!(std::abs(value * options.scale) <= kMaxCoordinate)) {
      return InvalidArgument("a region's coordinate ", value, " is out of range");
    }
  }
  if (out.size() == 0) return absl::OkStatus();
  const int64_t channels = x.dim(1), height = x.dim(2), width = x.dim(3);
  const int64_t per_region = out.size() / out.dim(0);
  ParallelFor(0, out.dim(0), GrainFor(per_region), [&](int64_t begin, int64_t end) {
    T* to = out.mutable_data<T>() + (begin * per_region);
    for (int64_t n = begin; n < end; ++n) {
      const T* box = rois.data<T>() + (4 * n);
      const Bins<T> ys(options, box[1], box[3], options.height, height);
      const Bins<T> xs(options, box[0], box[2], options.width, width);
      for (int64_t c = 0; c < channels; ++c) {
        const T* plane = x.data<T>() + (((images[n] * channels) + c) * height * width);
        for (const auto& rows : ys.inside) {
          for (const auto& columns : xs.inside) {
            *to++ = PoolBin(options.pooling, plane, width, rows, columns, ys.samples * xs.samples);
          }
        }
      }
    }
  });
  return absl::OkStatus();
}

absl::Status RoiAlign(const RoiOptions& options, KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& rois = context.input(1);
  WEFT_RETURN_IF_ERROR(RequireType(rois, x.dtype(), "rois"));
  WEFT_ASSIGN_OR_RETURN(const Shape images, ReadInts(context.input(2), "batch_indices"));
  const int64_t count = std::ssize(images);
  if (x.rank() != 4 || rois.shape() != Shape{count, 4}) {
    return InvalidArgument("the input is ", x.type_string(), " and rois is ", rois.type_string(),
                           ", but they must be [N,C,H,W] and [", count, ",4]");
  }
  for (const int64_t image : images) {
    if (image < 0 || image >= x.dim(0)) {
      return InvalidArgument("batch index ", image, " is out of range for ", x.type_string());
    }
  }
  WEFT_ASSIGN_OR_RETURN(
      Tensor * out,
      context.AllocateOutput(0, x.dtype(), {count, x.dim(1), options.height, options.width}));
  return WithFloatType(
      x.dtype(), [&]<typename T>(T) { return AlignRegions<T>(options, x, rois, images, *out); });
}

KernelOr CreateRoiAlign(KernelSetup& setup) {
  const Attributes& attributes = setup.attributes();
  RoiOptions options = {};
  WEFT_ASSIGN_OR_RETURN(options.pooling, ReadChoice<Pooling>(setup, "mode", {"avg", "max"}));
  WEFT_ASSIGN_OR_RETURN(const bool unshifted,
                        ReadChoice<bool>(setup, "coordinate_transformation_mode",
                                         {"half_pixel", "output_half_pixel"}));
  options.half_pixel = setup.opset() >= 16 && !unshifted;
  WEFT_ASSIGN_OR_RETURN(options.height, attributes.Get<int64_t>("output_height", 1));
  WEFT_ASSIGN_OR_RETURN(options.width, attributes.Get<int64_t>("output_width", 1));
  WEFT_ASSIGN_OR_RETURN(options.sampling_ratio, attributes.Get<int64_t>("sampling_ratio", 0));
  WEFT_ASSIGN_OR_RETURN(options.scale, attributes.Get<float>("spatial_scale", 1));
  if (options.sampling_ratio > kMaxSamplingRatio) {
    return InvalidArgument("sampling_ratio is ", options.sampling_ratio, "; the limit is ",
                           kMaxSamplingRatio);
  }
  return MakeKernel([options](KernelContext& context) { return RoiAlign(options, context); });
}

struct Box {
  // From a centre and a size, or from any two opposite corners.
  static Box Of(const float* v, bool centred) {
    if (centred)
      return {v[1] - (v[3] / 2), v[0] - (v[2] / 2), v[1] + (v[3] / 2), v[0] + (v[2] / 2)};
    return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
  }

  float area() const { return (bottom - top) * (right - left); }

  // Whether their intersection is more than `fraction` of their union.
  bool Overlaps(const Box& other, float fraction) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    if (height <= 0 || width <= 0) return false;
    return height * width / (area() + other.area() - (height * width)) > fraction;
  }

  float top, left, bottom, right;
};

struct Suppression {
  // The boxes to keep for one class, best first. Of equal scores, the earlier box wins.
  std::vector<int64_t> Select(const float* boxes, std::span<const float> scores) const {
    std::vector<int64_t> candidates;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (least_score ? scores[i] > *least_score : !std::isnan(scores[i])) candidates.push_back(i);
    }
    // A heap, since the limit is usually reached long before the candidates run out.
    const auto worse = [&](int64_t a, int64_t b) {
      return scores[a] != scores[b] ? scores[a] < scores[b] : a > b;
    };
    std::make_heap(candidates.begin(), candidates.end(), worse);
    std::vector<int64_t> chosen;
    std::vector<Box> kept;
    for (; !candidates.empty() && std::ssize(chosen) < limit; candidates.pop_back()) {
      std::pop_heap(candidates.begin(), candidates.end(), worse);
      const Box box = Box::Of(boxes + (4 * candidates.back()), centred);
      if (std::ranges::none_of(kept,
                               [&](const Box& other) { return box.Overlaps(other, overlap); })) {
        kept.push_back(box);
        chosen.push_back(candidates.back());
      }
    }
    return chosen;
  }

  bool centred = false;
  int64_t limit = 0;
  float overlap = 0;
  std::optional<double> least_score;
};

absl::StatusOr<Suppression> ReadSuppression(bool centred, const KernelContext& context) {
  Suppression suppression = {.centred = centred};
  if (context.input(2).size() > 0) {
    WEFT_ASSIGN_OR_RETURN(suppression.limit,
                          ReadInt(context.input(2), "max_output_boxes_per_class"));
  }
  if (context.input(3).size() > 0) {
    WEFT_ASSIGN_OR_RETURN(const double overlap, ReadNumber(context.input(3), "iou_threshold"));
    if (!(overlap >= 0 && overlap <= 1)) {
      return InvalidArgument("iou_threshold is ", overlap, ", but must be from 0 to 1");
    }
    suppression.overlap = static_cast<float>(overlap);
  }
  if (context.input(4).size() > 0) {
    WEFT_ASSIGN_OR_RETURN(suppression.least_score, ReadNumber(context.input(4), "score_threshold"));
  }
  return suppression;
}

absl::Status NonMaxSuppression(bool centred, KernelContext& context) {
  const Tensor& boxes = context.input(0);
  const Tensor& scores = context.input(1);
  WEFT_RETURN_IF_ERROR(RequireType(boxes, DType::kFloat32, "boxes"));
  WEFT_RETURN_IF_ERROR(RequireType(scores, DType::kFloat32, "scores"));
  if (scores.rank() != 3 || boxes.shape() != Shape{scores.dim(0), scores.dim(2), 4}) {
    return InvalidArgument("boxes is ", boxes.type_string(), " and scores is ",
                           scores.type_string(),
                           ", but they must be [batch,boxes,4] and [batch,classes,boxes]");
  }
  WEFT_ASSIGN_OR_RETURN(const Suppression suppression, ReadSuppression(centred, context));
  const int64_t classes = scores.dim(1), count = scores.dim(2);
  std::vector<std::vector<int64_t>> chosen(count == 0 ? 0 : scores.size() / count);
  ParallelFor(0, std::ssize(chosen), GrainFor(count), [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      chosen[n] = suppression.Select(boxes.data<float>() + (n / classes * count * 4),
                                     scores.values<float>().subspan(n * count, count));
    }
  });
  int64_t total = 0;
  for (const auto& list : chosen) total += std::ssize(list);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, DType::kInt64, {total, 3}));
  auto* to = out->mutable_data<int64_t>();
  for (int64_t n = 0; n < std::ssize(chosen); ++n) {
    for (const int64_t box : chosen[n]) {
      for (const int64_t index : {n / classes, n % classes, box}) *to++ = index;
    }
  }
  return absl::OkStatus();
}

KernelOr CreateNonMaxSuppression(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool centred, ReadFlag(setup, "center_point_box", false));
  return MakeKernel([=](KernelContext& context) { return NonMaxSuppression(centred, context); });
}

}  // namespace

void RegisterDetection(KernelRegistry& registry) {
  registry.Register(Taking(kFloatTypes, PureOp("RoiAlign", 3, 3, CreateRoiAlign)));
  registry.Register(
      Taking(kOnlyFloat32, PureOp("NonMaxSuppression", 2, 5, CreateNonMaxSuppression)));
}

}  // namespace weft::kernels
