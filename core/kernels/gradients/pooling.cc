// The gradients of MaxPool and AveragePool.
//
// Like the forward kernels, they do not use oneDNN's, which would disagree with those about minus
// infinity and ceil_mode, and whose MaxPool needs a record from its own forward pass.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "core/base/parallel_for.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/dnn/taps.h"
#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/gradients/families.h"

namespace weft::gradients {
namespace {

using dnn::Window;
using dnn::WindowAxis;

// Windows overlap, so threads share the work by image and by strips of this many channels.
constexpr int64_t kStrip = 64;

// One strip of one image. Its pixels are `pitch` floats apart.
struct Strip {
  const float* dy;
  const float* x;  // Null for AveragePool.
  float* dx;
  int64_t width;
  int64_t pitch;
};

// As in PyTorch, the first maximum wins, and a NaN beats a number.
void SpreadMaxima(const Window& window, const Strip& strip) {
  std::array<float, kStrip> best;
  std::array<int64_t, kStrip> where;
  const int64_t width = strip.width;
  for (int64_t position = 0; position < Volume(window, &WindowAxis::output); ++position) {
    bool is_empty = true;
    ForEachTap(window, position, [&](int64_t, int64_t pixel) {
      const float* x = strip.x + (pixel * strip.pitch);
      if (std::exchange(is_empty, false)) {
        std::copy_n(x, width, best.begin());
        std::fill_n(where.begin(), width, pixel);
        return;
      }
#pragma omp simd
      for (int64_t c = 0; c < width; ++c) {
        const bool wins = (x[c] > best[c]) | std::isnan(x[c]);
        where[c] = wins ? pixel : where[c];
        best[c] = wins ? x[c] : best[c];
      }
    });
    const float* dy = strip.dy + (position * strip.pitch);
    for (int64_t c = 0; !is_empty && c < width; ++c)
      strip.dx[(where[c] * strip.pitch) + c] += dy[c];
  }
}

void SpreadMeans(const Window& window, bool count_padding, const Strip& strip) {
  for (int64_t position = 0; position < Volume(window, &WindowAxis::output); ++position) {
    float count = 1;
    int64_t rest = position;
    for (auto axis = window.rbegin(); axis != window.rend(); rest /= (axis++)->output) {
      const dnn::Taps taps(*axis, rest % axis->output);
      count *= static_cast<float>(count_padding ? taps.count_with_padding : taps.count);
    }
    const float* dy = strip.dy + (position * strip.pitch);
    ForEachTap(window, position, [&](int64_t, int64_t pixel) {
      float* dx = strip.dx + (pixel * strip.pitch);
      dnn::Fill(dx, strip.width,
                [=, share = 1 / count](int64_t c) { return dx[c] + (dy[c] * share); });
    });
  }
}

class PoolGradient final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, bool is_max) {
    auto kernel = std::make_unique<PoolGradient>();
    kernel->is_max_ = is_max;
    WEFT_ASSIGN_OR_RETURN(kernel->attributes_, dnn::WindowAttributes::Read(setup.attributes()));
    WEFT_ASSIGN_OR_RETURN(kernel->count_padding_,
                          kernels::ReadFlag(setup, "count_include_pad", /*fallback=*/false));
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    WEFT_ASSIGN_OR_RETURN(const Shape shape, InputShape(context));
    WEFT_ASSIGN_OR_RETURN(const Window window, Place(context, shape));
    WEFT_ASSIGN_OR_RETURN(
        Tensor * dx, context.AllocateOutput(0, DType::kFloat32, dnn::ChannelsLastShape(shape)));
    FillWithZeros(*dx);
    const Tensor& dy = context.input(0);
    if (dx->size() == 0 || dy.size() == 0) return absl::OkStatus();

    const int64_t channels = shape[1];
    const int64_t strips = (channels + kStrip - 1) / kStrip;
    const int64_t image_size = dx->size() / shape[0];
    const int64_t grain = dnn::GrainFor(image_size / strips);
    ParallelFor(0, shape[0] * strips, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t channel = i % strips * kStrip;
        const int64_t start = (i / strips * image_size) + channel;
        const Strip strip = {dy.data<float>() + (i / strips * (dy.size() / shape[0])) + channel,
                             is_max_ ? context.input(1).data<float>() + start : nullptr,
                             dx->mutable_data<float>() + start,
                             std::min(kStrip, channels - channel), channels};
        dnn::Vectorized([&] {
          is_max_ ? SpreadMaxima(window, strip) : SpreadMeans(window, count_padding_, strip);
        });
      }
    });
    return absl::OkStatus();
  }

 private:
  // With the channels first.
  absl::StatusOr<Shape> InputShape(const KernelContext& context) const {
    if (!is_max_) return ReadShape(context.input(1));
    WEFT_RETURN_IF_ERROR(dnn::RequireFloats(context));
    return dnn::ChannelsFirstShape(context.input(1).shape());
  }

  // Also checks dY.
  absl::StatusOr<Window> Place(const KernelContext& context, Shape shape) const {
    Window window;
    if (attributes_.kernel_shape().empty() && shape.size() >= 3) {
      const int64_t area = kernels::Product(shape, 2, shape.size());
      window = {{.input = area, .kernel = area}};
      std::fill(shape.begin() + 2, shape.end(), 1);
    } else {
      WEFT_ASSIGN_OR_RETURN(window, attributes_.Place(shape, attributes_.kernel_shape()));
      shape = dnn::OutputShape(shape[0], shape[1], window);
    }
    WEFT_RETURN_IF_ERROR(CheckGradient(context, dnn::ChannelsLastShape(shape)));
    return dnn::InThreeAxes(window);
  }

  bool is_max_ = false;
  bool count_padding_ = false;
  dnn::WindowAttributes attributes_;
};

}  // namespace

void RegisterPooling(KernelRegistry& registry) {
  Define(registry, kMaxPoolGradient, {2, 2},
         [](KernelSetup& setup) { return PoolGradient::Create(setup, /*is_max=*/true); });
  Define(registry, kAveragePoolGradient, {2, 2},
         [](KernelSetup& setup) { return PoolGradient::Create(setup, /*is_max=*/false); });
}

}  // namespace weft::gradients
