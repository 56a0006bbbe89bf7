// Resize and Upsample. Every method is separable, so each axis that changes takes one pass.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/choice.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/lines.h"
#include "core/kernels/resize_axis.h"
#include "core/kernels/scalar_math.h"
#include "core/kernels/shared_loops.h"
#include "core/kernels/strided.h"

namespace weft::kernels {
namespace {

enum class Aspect : uint8_t { kStretch, kNotLarger, kNotSmaller };

struct ResizeOptions {
  ResizeMethod method;
  Aspect aspect = Aspect::kStretch;
  std::vector<int64_t> axes;  // Empty for all.
  float extrapolation = 0;
};

// The inputs after the first. Each is null or empty if it is not given.
struct Target {
  Tensor roi, scales, sizes;
};

using Plan = std::vector<ResizeAxis>;  // By axis.

absl::StatusOr<std::vector<double>> ReadReals(const Tensor& tensor, size_t count,
                                              std::string_view name) {
  if (!IsReal(tensor.dtype()) || tensor.size() != count) {
    return InvalidArgument(name, " is ", tensor.type_string(), ", but must hold ", count,
                           " real numbers");
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor wide, Convert(tensor, DType::kFloat64, SystemAllocator()));
  return wide.ToVector<double>();
}

absl::Status ApplyScales(const Tensor& given, std::span<ResizeAxis* const> axes) {
  WEFT_ASSIGN_OR_RETURN(const auto scales, ReadReals(given, axes.size(), "scales"));
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0 && scales[i] < 0x1p63)) {
      return InvalidArgument("scale ", scales[i], " is out of range; it must be positive");
    }
    ResizeAxis& axis = *axes[i];
    axis.length = static_cast<double>(axis.in) * scales[i];
    // A float32 scale stands for the fraction that it is nearest to: 10 times 0.7 is 7.
    const auto coarse = static_cast<float>(axis.length);
    if (coarse < 0x1p20f && coarse == std::floor(coarse)) axis.length = coarse;
    axis.out = Saturate<int64_t>(axis.length);
  }
  return absl::OkStatus();
}

absl::Status ApplySizes(const Tensor& given, Aspect aspect, std::span<ResizeAxis* const> axes) {
  WEFT_ASSIGN_OR_RETURN(const Shape sizes, ReadInts(given, "sizes"));
  if (sizes.size() != axes.size()) {
    return InvalidArgument("sizes is ", FormatShape(sizes), ", but must hold ", axes.size(),
                           " numbers");
  }
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizeAxis& axis = *axes[i];
    if (sizes[i] < 0 || (axis.in == 0 && sizes[i] > 0)) {
      return InvalidArgument("an axis of size ", axis.in, " cannot be resized to ", sizes[i]);
    }
    axis.out = sizes[i];
    axis.length = static_cast<double>(sizes[i]);
    if (axis.in > 0) scales.push_back(axis.length / static_cast<double>(axis.in));
  }
  if (aspect == Aspect::kStretch || scales.empty()) return absl::OkStatus();
  const double scale =
      aspect == Aspect::kNotLarger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (ResizeAxis* axis : axes) {
    axis->length = scale * static_cast<double>(axis->in);
    axis->out = Saturate<int64_t>(std::round(axis->length));
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanResize(const Tensor& x, const Target& target,
                                const ResizeOptions& options) {
  Plan plan;
  for (const int64_t dim : x.shape()) plan.push_back({dim, dim, static_cast<double>(dim)});
  WEFT_RETURN_IF_ERROR(NormalizeAxes(options.axes, x.rank()).status());
  std::vector<ResizeAxis*> axes;
  for (const int64_t axis : options.axes) axes.push_back(&plan[axis < 0 ? axis + x.rank() : axis]);
  if (axes.empty()) {
    for (ResizeAxis& axis : plan) axes.push_back(&axis);
  }
  if ((target.scales.size() > 0) == (target.sizes.size() > 0)) {
    return InvalidArgument("exactly one of scales and sizes must be given");
  }
  WEFT_RETURN_IF_ERROR(target.scales.size() > 0 ? ApplyScales(target.scales, axes)
                                                : ApplySizes(target.sizes, options.aspect, axes));
  if (options.method.coordinates == ResizeMethod::Coordinates::kCrop && target.roi.size() > 0) {
    WEFT_ASSIGN_OR_RETURN(const auto roi, ReadReals(target.roi, 2 * axes.size(), "roi"));
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i]->start = roi[i];
      axes[i]->end = roi[axes.size() + i];
    }
  }
  return plan;
}

// The axes that change. Those that shrink come first, so that no pass is larger than it need be,
// and the innermost, which is the slowest, is done when the tensor is smallest.
std::vector<int> PassOrder(const Plan& plan) {
  std::vector<int> order;
  for (int axis = 0; axis < std::ssize(plan); ++axis) {
    if (plan[axis].out < plan[axis].in) order.push_back(axis);
  }
  for (int axis = static_cast<int>(plan.size()) - 1; axis >= 0; --axis) {
    if (plan[axis].out >= plan[axis].in && !plan[axis].is_unchanged()) order.push_back(axis);
  }
  return order;
}

// Calls `run(source, first, last, target)` in parallel, for the pixels [first, last) of the output
// along `axis`. The other two are the numbers of the elements at which their lines start.
void ForEachRun(const Tensor& x, int axis, const Tensor& out,
                absl::FunctionRef<void(int64_t, int64_t, int64_t, int64_t)> run) {
  const Lines lines(out.shape(), axis, axis + 1);
  ParallelFor(
      0, lines.outer * lines.length, GrainFor(lines.inner), [&](int64_t begin, int64_t end) {
        for (int64_t n = begin / lines.length; n * lines.length < end; ++n) {
          run(n * x.dim(axis) * lines.inner, std::max<int64_t>(begin - (n * lines.length), 0),
              std::min(end - (n * lines.length), lines.length), n * lines.length * lines.inner);
        }
      });
}

void PickPixels(const Tensor& x, int axis, const ResizeTaps& taps, Tensor& out) {
  const size_t width = SizeOf(x.dtype());
  const size_t block = Product(x.shape(), axis + 1, x.rank()) * width;
  ForEachRun(x, axis, out, [&](int64_t source, int64_t first, int64_t last, int64_t target) {
    const std::byte* from = x.data() + (source * width);
    std::byte* to = out.mutable_data() + (target * width);
    const int64_t* indices = taps.indices.data();
    const auto copy = [=](auto bytes) {
      for (int64_t i = first; i < last; ++i) {
        std::memcpy(to + (i * bytes), from + (indices[i] * bytes), bytes);
      }
    };
    // With a size that the compiler knows, each copy is a single move.
    if (block == 4) return copy(std::integral_constant<size_t, 4>{});
    if (block == 1) return copy(std::integral_constant<size_t, 1>{});
    copy(block);
  });
}

template <typename T>
void BlendPixels(const Tensor& x, int axis, const ResizeTaps& taps, Tensor& out) {
  const std::vector<T> weights(taps.weights.begin(), taps.weights.end());
  const int64_t inner = Product(x.shape(), axis + 1, x.rank());
  const RowLoop multiply = *SharedLoops::Get().multiply.For(kDTypeOf<T>);
  const RowLoop multiply_add = *SharedLoops::Get().multiply_add.For(kDTypeOf<T>);
  ForEachRun(x, axis, out, [&](int64_t source, int64_t first, int64_t last, int64_t target) {
    const int64_t count = taps.count;
    const T* from = x.data<T>() + source;
    T* to = out.mutable_data<T>() + target + (first * inner);
    const int64_t* index = taps.indices.data() + (first * count);
    const T* weight = weights.data() + (first * count);
    for (int64_t i = first; i < last; ++i, to += inner, index += count, weight += count) {
      if (inner == 1) {
        T sum = (from[index[0]] * weight[0]) + (from[index[1]] * weight[1]);
        for (int64_t k = 2; k < count; ++k) sum += from[index[k]] * weight[k];
        *to = sum;
        continue;
      }
      for (int64_t k = 0; k < count; ++k) {
        const Operand operands[] = {{from + (index[k] * inner), 1}, {weight + k, 0}, {to, 1}};
        (k == 0 ? multiply : multiply_add)(operands, to, inner);
      }
    }
  });
}

void FillOutside(const ResizeTaps& taps, int axis, const Tensor& value, Tensor& out) {
  const Lines lines(out.shape(), axis, axis + 1);
  const size_t width = SizeOf(out.dtype());
  for (const int64_t pixel : taps.outside) {
    for (int64_t n = 0; n < lines.outer; ++n) {
      Fill(value.data(), width, lines.inner,
           out.mutable_data() + (((n * lines.length) + pixel) * lines.inner * width));
    }
  }
}

// Fills `out`, which has the type of `x`, through the passes in `order`.
absl::Status RunPasses(Tensor x, const Plan& plan, std::span<const int> order,
                       const ResizeOptions& options, Allocator& allocator, Tensor& out) {
  std::vector<ResizeTaps> taps(plan.size());
  for (const int axis : order) {
    taps[axis] = plan[axis].Taps(options.method);
    Tensor next = out;
    if (axis != order.back()) {
      Shape shape = x.shape();
      shape[axis] = plan[axis].out;
      WEFT_ASSIGN_OR_RETURN(next, Tensor::Allocate(x.dtype(), std::move(shape), allocator));
    }
    if (options.method.interpolation == Interpolation::kNearest) {
      PickPixels(x, axis, taps[axis], next);
    } else {
      (x.dtype() == DType::kFloat32 ? BlendPixels<float> : BlendPixels<double>)(x, axis, taps[axis],
                                                                                next);
    }
    x = std::move(next);
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor value,
                        Convert(Tensor::Scalar(options.extrapolation), out.dtype(), allocator));
  for (const int axis : order) FillOutside(taps[axis], axis, value, out);
  return absl::OkStatus();
}

absl::Status Resize(const ResizeOptions& options, const Target& target, KernelContext& context) {
  const Tensor& x = context.input(0);
  Allocator& allocator = context.allocator();
  WEFT_ASSIGN_OR_RETURN(const Plan plan, PlanResize(x, target, options));
  const std::vector<int> order = PassOrder(plan);
  if (order.empty()) {
    context.SetOutput(0, x);
    return absl::OkStatus();
  }
  Shape shape;
  for (const ResizeAxis& axis : plan) shape.push_back(axis.out);
  WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, ByteSize(x.dtype(), shape));

  // Other types are blended in a real type that holds them exactly, if there is one.
  const bool fits_float32 = SizeOf(x.dtype()) <= 2 || x.dtype() == DType::kFloat32;
  const DType dtype = fits_float32 ? DType::kFloat32 : DType::kFloat64;
  if (bytes == 0 || options.method.interpolation == Interpolation::kNearest || x.dtype() == dtype) {
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), shape));
    return bytes == 0 ? absl::OkStatus() : RunPasses(x, plan, order, options, allocator, *out);
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor real, Convert(x, dtype, allocator));
  WEFT_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, shape, allocator));
  WEFT_RETURN_IF_ERROR(RunPasses(real, plan, order, options, allocator, out));
  if (!IsReal(x.dtype())) {
    WEFT_ASSIGN_OR_RETURN(const RowLoop round, SharedLoops::Get().round.For(dtype));
    RunRows(round, {&out}, out);
  }
  return SetConverted(context, 0, out, x.dtype());
}

absl::StatusOr<Interpolation> ReadInterpolation(const KernelSetup& setup) {
  return ReadChoice<Interpolation>(setup, "mode", {"nearest", "linear", "cubic"});
}

// Upsample, and Resize before opset 11. Before opset 9, the scales are an attribute.
KernelOr CreateUpsample(KernelSetup& setup) {
  ResizeOptions options;
  WEFT_ASSIGN_OR_RETURN(options.method.interpolation, ReadInterpolation(setup));
  WEFT_ASSIGN_OR_RETURN(const auto listed,
                        setup.attributes().Get<std::vector<float>>("scales", {}));
  const Tensor fixed = Tensor::Of<float>({std::ssize(listed)}, std::span(listed));
  return MakeKernel([options, fixed](KernelContext& context) {
    return Resize(options, {.scales = context.input(1) ? context.input(1) : fixed}, context);
  });
}

KernelOr CreateResize(KernelSetup& setup) {
  const Attributes& attributes = setup.attributes();
  ResizeOptions options;
  ResizeMethod& method = options.method;
  WEFT_ASSIGN_OR_RETURN(method.interpolation, ReadInterpolation(setup));
  const auto coordinates = ReadChoice<ResizeMethod::Coordinates>(
      setup, "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
       "tf_crop_and_resize", "tf_half_pixel_for_nn"});
  const auto rounding = ReadChoice<ResizeMethod::Rounding>(
      setup, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const auto aspect = ReadChoice<Aspect>(setup, "keep_aspect_ratio_policy",
                                         {"stretch", "not_larger", "not_smaller"});
  WEFT_ASSIGN_OR_RETURN(method.coordinates, coordinates);
  WEFT_ASSIGN_OR_RETURN(method.rounding, rounding);
  WEFT_ASSIGN_OR_RETURN(options.aspect, aspect);
  WEFT_ASSIGN_OR_RETURN(method.cubic_a, attributes.Get("cubic_coeff_a", method.cubic_a));
  WEFT_ASSIGN_OR_RETURN(method.antialias, ReadFlag(setup, "antialias", false));
  WEFT_ASSIGN_OR_RETURN(method.exclude_outside, ReadFlag(setup, "exclude_outside", false));
  WEFT_ASSIGN_OR_RETURN(options.axes, attributes.Get("axes", options.axes));
  WEFT_ASSIGN_OR_RETURN(options.extrapolation, attributes.Get("extrapolation_value", 0.0f));
  return MakeKernel([options](KernelContext& context) {
    return Resize(options, {context.input(1), context.input(2), context.input(3)}, context);
  });
}

}  // namespace

void RegisterResize(KernelRegistry& registry) {
  registry.Register(PureOp("Upsample", 1, 2, CreateUpsample));
  registry.Register(PureOp("Resize", 2, 2, CreateUpsample));
  registry.Register(Since(11, PureOp("Resize", 1, 4, CreateResize)));
}

}  // namespace weft::kernels
