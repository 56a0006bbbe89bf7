// MaxPool, AveragePool, LpPool and their global forms.
//
// They do not use oneDNN's, which turns minus infinity into a finite number, and counts the
// overhang that ceil_mode allows as padding.

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/max_indices.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/dnn/taps.h"
#include "core/kernels/dnn/window.h"

namespace weft::dnn {
namespace {

enum class Reduction : uint8_t { kMax, kAverage, kAverageWithPadding, kSum };

// Long sums are made in blocks of this many terms, so that their rounding errors stay small.
constexpr int64_t kTapsInBlock = 1024;

// `x` and `y` have the channels last.
absl::Status Pool(Reduction reduction, Window window, const Tensor& x, Tensor& y,
                  Allocator& scratch) {
  window = InThreeAxes(window);
  const WindowAxis& depth = window[0];
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  const int64_t channels = y.shape().back();
  const bool is_max = reduction == Reduction::kMax;
  const auto combine = is_max ? MaxRows : AddRows;
  const float neutral = is_max ? -std::numeric_limits<float>::infinity() : 0;

  Tensor blocks;
  if (!is_max) {
    WEFT_ASSIGN_OR_RETURN(blocks, Tensor::Allocate(DType::kFloat32, y.shape(), scratch));
  }
  const auto pool_one = [&](int64_t image, const Taps& d, const Taps& h, const Taps& w,
                            int64_t offset) {
    float* const out = y.mutable_data<float>() + offset;
    float* partial = out;
    std::fill_n(out, channels, neutral);
    int64_t done = 0;
    for (int64_t i = 0; i < d.count; ++i) {
      for (int64_t j = 0; j < h.count; ++j) {
        const int64_t line = (((image * depth.input) + d[i]) * height.input) + h[j];
        for (int64_t k = 0; k < w.count; ++k) {
          const float* in = x.data<float>() + (((line * width.input) + w[k]) * channels);
          combine(partial, in, partial, channels);
          if (is_max || ++done % kTapsInBlock != 0) continue;
          if (partial != out) AddRows(out, partial, out, channels);
          partial = blocks.mutable_data<float>() + offset;
          std::fill_n(partial, channels, neutral);
        }
      }
    }
    if (is_max) return;
    if (partial != out) AddRows(out, partial, out, channels);
    if (reduction == Reduction::kSum) return;
    const auto taps = reduction == Reduction::kAverage ? &Taps::count : &Taps::count_with_padding;
    const float count = static_cast<float>(d.*taps) * static_cast<float>(h.*taps * w.*taps);
    AffineRow(out, 0, 1 / count, 0, out, channels);
  };

  const int64_t line_size = width.output * channels;
  ParallelFor(0, y.size() / line_size, GrainFor(line_size), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t plane = line / height.output;
      const Taps d(depth, plane % depth.output);
      const Taps h(height, line % height.output);
      for (int64_t column = 0; column < width.output; ++column) {
        pool_one(plane / depth.output, d, h, Taps(width, column),
                 (line * line_size) + (column * channels));
      }
    }
  });
  return absl::OkStatus();
}

// y = |x|^power. `y` may be `x`.
void RaiseMagnitudes(const Tensor& x, float power, Tensor& y) {
  ParallelFor(0, x.size(), GrainFor(1), [&](int64_t begin, int64_t end) {
    const float* in = x.data<float>();
    std::transform(in + begin, in + end, y.mutable_data<float>() + begin, [=](float value) {
      return power == 2 ? value * value : std::pow(std::abs(value), power);
    });
  });
}

absl::Status PoolNorms(float p, const Window& window, const Tensor& x, Tensor& y,
                       Allocator& scratch) {
  WEFT_ASSIGN_OR_RETURN(Tensor powers, Tensor::Allocate(DType::kFloat32, x.shape(), scratch));
  RaiseMagnitudes(x, p, powers);
  WEFT_RETURN_IF_ERROR(Pool(Reduction::kSum, window, powers, y, scratch));
  RaiseMagnitudes(y, 1 / p, y);
  return absl::OkStatus();
}

class Pooling final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, Form form, Reduction reduction, bool is_global) {
    auto kernel = std::make_unique<Pooling>();
    kernel->form_ = form;
    kernel->is_global_ = is_global;
    WEFT_ASSIGN_OR_RETURN(kernel->attributes_, WindowAttributes::Read(setup.attributes()));
    if (!is_global && kernel->attributes_.kernel_shape().empty()) {
      return InvalidArgument("the attribute kernel_shape is missing");
    }
    WEFT_ASSIGN_OR_RETURN(const bool with_padding,
                          kernels::ReadFlag(setup, "count_include_pad", /*fallback=*/false));
    kernel->reduction_ = reduction == Reduction::kAverage && with_padding
                             ? Reduction::kAverageWithPadding
                             : reduction;
    WEFT_ASSIGN_OR_RETURN(kernel->column_major_,
                          kernels::ReadFlag(setup, "storage_order", /*fallback=*/false));
    WEFT_ASSIGN_OR_RETURN(kernel->p_, setup.attributes().Get<int64_t>("p", 2));
    if (kernel->p_ < 1) return InvalidArgument("p is ", kernel->p_, ", but must be positive");
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    const Shape& stored = context.input(0).shape();
    Shape shape = form_ == Form::kFused ? ChannelsFirstShape(stored) : stored;
    Window window;
    if (is_global_) {
      if (shape.size() < 3) {
        return InvalidArgument("the input is ", FormatShape(shape),
                               ", but must have rank 3 or more");
      }
      const int64_t area = NumElements(std::span(shape).subspan(2));
      window = {{.input = area, .kernel = area}};
      std::fill(shape.begin() + 2, shape.end(), 1);
    } else {
      WEFT_ASSIGN_OR_RETURN(window, attributes_.Place(shape, attributes_.kernel_shape()));
      shape = OutputShape(shape[0], shape[1], window);
      if (reduction_ == Reduction::kMax && form_ == Form::kStandard &&
          (context.has_output(1) || context.input(0).dtype() != DType::kFloat32)) {
        return MaxPoolWithIndices(context, window, column_major_);
      }
    }
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    return ComputeChannelsLast(context, form_, shape, [&](const Tensor& x, Tensor& y) {
      if (reduction_ == Reduction::kSum) {
        return PoolNorms(static_cast<float>(p_), window, x, y, context.allocator());
      }
      return Pool(reduction_, window, x, y, context.allocator());
    });
  }

 private:
  Form form_ = Form::kStandard;
  Reduction reduction_ = Reduction::kMax;
  bool is_global_ = false;
  bool column_major_ = false;
  int64_t p_ = 2;
  WindowAttributes attributes_;
};

}  // namespace

void RegisterPooling(KernelRegistry& registry) {
  const auto create = [](std::string_view op, Form form, Reduction reduction) {
    return [=](KernelSetup& setup) {
      return Pooling::Create(setup, form, reduction, op.starts_with("Global"));
    };
  };
  const auto define = [&](std::string_view op, Form form, Reduction reduction) {
    Define(registry, op, form, {1, 1}, create(op, form, reduction));
  };
  for (const Form form : {Form::kStandard, Form::kFused}) {
    define("AveragePool", form, Reduction::kAverage);
    define("GlobalMaxPool", form, Reduction::kMax);
    define("GlobalAveragePool", form, Reduction::kAverage);
  }
  define("LpPool", Form::kStandard, Reduction::kSum);
  define("GlobalLpPool", Form::kStandard, Reduction::kSum);
  define("MaxPool", Form::kFused, Reduction::kMax);
  Define(registry, "MaxPool", Form::kStandard, {1, 1, 2},
         create("MaxPool", Form::kStandard, Reduction::kMax), kMaxPoolTypes);
}

}  // namespace weft::dnn
