// ConvTranspose. A product gives what each input position adds at each tap, and a second pass adds
// that where it belongs. Threads take different output channels, so no two add to one element.

#include <algorithm>
#include <memory>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/dnn/taps.h"

namespace weft::dnn {
namespace {

// The sizes of one product, whose result stays in the cache.
constexpr int64_t kPositionsInBlock = 128;
constexpr int64_t kColumnsInBlock = 256;

class ConvTranspose final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup) {
    auto kernel = std::make_unique<ConvTranspose>();
    const Attributes& attributes = setup.attributes();
    WEFT_ASSIGN_OR_RETURN(kernel->attributes_, WindowAttributes::Read(attributes));
    WEFT_ASSIGN_OR_RETURN(kernel->groups_, ReadGroups(attributes));
    WEFT_ASSIGN_OR_RETURN(kernel->output_padding_,
                          attributes.Get<std::vector<int64_t>>("output_padding", {}));
    WEFT_ASSIGN_OR_RETURN(kernel->output_shape_,
                          attributes.Get<std::vector<int64_t>>("output_shape", {}));
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    const Tensor& x = context.input(0);
    const Tensor& w = context.input(1);
    WEFT_RETURN_IF_ERROR(CheckFilters(w.shape(), groups_));
    WEFT_ASSIGN_OR_RETURN(const Window window,
                          attributes_.PlaceTransposed(x.shape(), std::span(w.shape()).subspan(2),
                                                      output_padding_, output_shape_));
    if (x.dim(1) != w.dim(0) || w.size() == 0) {
      return InvalidArgument("the input ", FormatShape(x.shape()), " has ", x.dim(1),
                             " channels, but the weights ", FormatShape(w.shape()),
                             w.size() == 0 ? " are empty" : absl::StrCat(" take ", w.dim(0)));
    }
    Shape shape = {x.dim(0), w.dim(1) * groups_};
    for (const WindowAxis& axis : window) shape.push_back(axis.input);
    WEFT_RETURN_IF_ERROR(RequireShape(context.input(2), {shape[1]}, "the bias"));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, DType::kFloat32, shape));
    if (y->size() == 0) return absl::OkStatus();
    return Spread(context, InThreeAxes(window), *y);
  }

 private:
  absl::Status Spread(const KernelContext& context, const Window& window, Tensor& y) const {
    const Tensor& w = context.input(1);
    const Tensor& bias = context.input(2);
    const int64_t depth = w.dim(0) / groups_;
    const int64_t filters = w.dim(1);
    const int64_t taps = Volume(window, &WindowAxis::kernel);
    const int64_t positions = Volume(window, &WindowAxis::output);
    const int64_t area = Volume(window, &WindowAxis::input);
    const int64_t threads = MaxParallelThreads();
    const int64_t width = std::max<int64_t>(1, std::min(kColumnsInBlock / taps, filters / threads));
    const int64_t across = (filters + width - 1) / width;
    const int64_t tasks = y.dim(0) * groups_ * across;
    const int64_t parts = std::clamp<int64_t>(tasks / GrainFor(width * area), 1, threads);
    WEFT_ASSIGN_OR_RETURN(Tensor scratch,
                          Tensor::Allocate(DType::kFloat32, {parts, kPositionsInBlock, width, taps},
                                           context.allocator()));

    return RunInParts(tasks, parts, [&](int64_t part, int64_t begin, int64_t end) {
      float* terms = scratch.mutable_data<float>() + (part * kPositionsInBlock * width * taps);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t slice = task / across;  // A group of an image.
        const int64_t group = slice % groups_;
        const int64_t first = task % across * width;
        const int64_t count = std::min(width, filters - first);
        const float* in = context.input(0).data<float>() + (slice * depth * positions);
        float* out = y.mutable_data<float>() + (((slice * filters) + first) * area);
        for (int64_t f = 0; f < count; ++f) {
          std::fill_n(out + (f * area), area,
                      bias ? bias.data<float>()[(group * filters) + first + f] : 0.0f);
        }
        const Matrix weights = {w.data<float>() + (((group * depth * filters) + first) * taps),
                                depth, count * taps, filters * taps, 1};
        for (int64_t top = 0; top < positions; top += kPositionsInBlock) {
          const int64_t rows = std::min(kPositionsInBlock, positions - top);
          WEFT_RETURN_IF_ERROR(MultiplyMatrices(1, {in + top, rows, depth, 1, positions}, weights,
                                                terms, weights.columns));
          for (int64_t i = 0; i < rows; ++i) {
            const float* row = terms + (i * weights.columns);
            ForEachTap(window, top + i, [&](int64_t tap, int64_t offset) {
              for (int64_t f = 0; f < count; ++f) out[(f * area) + offset] += row[(f * taps) + tap];
            });
          }
        }
      }
      return absl::OkStatus();
    });
  }

  WindowAttributes attributes_;
  int64_t groups_ = 1;
  std::vector<int64_t> output_padding_;
  std::vector<int64_t> output_shape_;
};

}  // namespace

void RegisterConvTranspose(KernelRegistry& registry) {
  Define(registry, "ConvTranspose", Form::kStandard, {2, 3}, ConvTranspose::Create);
}

}  // namespace weft::dnn
