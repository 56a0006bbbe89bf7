// The gradients of Softmax, LayerNormalization and Gelu, each in one pass over memory.

#include "core/kernels/dnn/rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "core/base/parallel_for.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/dnn/vectorized.h"
#include "core/kernels/gradients/families.h"

namespace weft::gradients {
namespace {

using dnn::ExpOfNegative;
using dnn::Fill;
using dnn::Sum;
using dnn::Vectorized;

// Checks dY against input 1, and allocates a result of their shape, over one of `reusable`.
absl::StatusOr<Tensor*> AllocateResult(KernelContext& context,
                                       std::initializer_list<int> reusable) {
  WEFT_RETURN_IF_ERROR(dnn::RequireFloats(context));
  WEFT_RETURN_IF_ERROR(CheckGradient(context, context.input(1).shape()));
  return context.AllocateOutputOver(reusable, 0, DType::kFloat32, context.input(1).shape());
}

// Calls `row(dy, x, out)` on each run of `length` elements.
template <typename Row>
void ForEachRow(const Tensor& dy, const Tensor& x, Tensor& out, int64_t length, Row row) {
  if (out.size() == 0) return;
  ParallelFor(0, out.size() / length, dnn::GrainFor(length), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * length; at < end * length; at += length) {
      row(dy.data<float>() + at, x.data<float>() + at, out.mutable_data<float>() + at);
    }
  });
}

void SoftmaxRows(const Tensor& gradient, const Tensor& output, Tensor& result, int64_t length) {
  ForEachRow(gradient, output, result, length, [=](const float* dy, const float* y, float* out) {
    Vectorized([=] {
      const float mean = Sum(length, [=](int64_t i) { return dy[i] * y[i]; });
      // Attention replaces a row that is masked throughout, and so is NaN, by zeros. No gradient
      // reaches that row, and none may leave it.
      if (std::isnan(mean) && std::all_of(dy, dy + length, [](float g) { return g == 0; })) {
        std::fill_n(out, length, 0.0f);
        return;
      }
      Fill(out, length, [=](int64_t i) { return y[i] * (dy[i] - mean); });
    });
  });
}

absl::Status SoftmaxGradient(int64_t given_axis, bool flatten, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(Tensor * out, AllocateResult(context, {0, 1}));
  WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(given_axis, out->rank()));
  if (out->size() == 0) return absl::OkStatus();
  const int64_t block = kernels::Product(out->shape(), axis, out->rank());
  const int64_t length = flatten ? block : out->dim(axis);
  if (length == block) {
    SoftmaxRows(context.input(0), context.input(1), *out, length);
    return absl::OkStatus();
  }
  const Shape shape = {out->size() / block, length, block / length};
  Tensor rows[2];
  for (const int i : {0, 1}) {
    WEFT_ASSIGN_OR_RETURN(rows[i], Tensor::Allocate(DType::kFloat32, dnn::ChannelsLastShape(shape),
                                                    context.allocator()));
    dnn::MoveChannelsLast(context.input(i).View(shape), rows[i]);
  }
  SoftmaxRows(rows[0], rows[1], rows[0], length);
  dnn::MoveChannelsFirst(rows[0], *out);
  return absl::OkStatus();
}

KernelOr CreateSoftmaxGradient(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis", -1));
  WEFT_ASSIGN_OR_RETURN(const bool flatten, kernels::ReadFlag(setup, kFlatten, /*fallback=*/false));
  return kernels::MakeKernel(
      [=](KernelContext& context) { return SoftmaxGradient(axis, flatten, context); });
}

// `row` holds the normalised x, and gets its gradient. `dy(i)` is that of the normalised x.
template <typename Gradient>
void Denormalize(Gradient dy, float inverse_deviation, float* row, int64_t length) {
  Vectorized([=] {
    const auto count = static_cast<float>(length);
    const float mean = Sum(length, dy) / count;
    const float slope = Sum(length, [=](int64_t i) { return dy(i) * row[i]; }) / count;
    Fill(row, length,
         [=](int64_t i) { return (dy(i) - mean - (row[i] * slope)) * inverse_deviation; });
  });
}

struct Normalization {
  int64_t axis;
  float epsilon;
  bool for_scale;
};

// The statistics are found again: that is cheap while a row is in the cache, and the forward node
// need not change.
absl::Status LayerNormGradient(const Normalization& options, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(Tensor * result, AllocateResult(context, {1}));
  WEFT_ASSIGN_OR_RETURN(const int axis, kernels::NormalizeAxis(options.axis, result->rank()));
  const Shape row_shape(result->shape().begin() + axis, result->shape().end());
  WEFT_RETURN_IF_ERROR(dnn::RequireShape(context.input(2), row_shape, "the scale"));
  const float* scale = context.input(2).data<float>();
  const int64_t length = NumElements(row_shape);
  const auto row = [&](const float* dy, const float* x, float* out) {
    const float factor =
        dnn::NormalizeRow(x, nullptr, nullptr, options.epsilon, out, length).inverse_deviation;
    if (options.for_scale) {
      dnn::MultiplyRows(out, dy, out, length);
    } else if (scale == nullptr) {
      Denormalize([=](int64_t i) { return dy[i]; }, factor, out, length);
    } else {
      Denormalize([=](int64_t i) { return dy[i] * scale[i]; }, factor, out, length);
    }
  };
  ForEachRow(context.input(0), context.input(1), *result, length, row);
  return absl::OkStatus();
}

KernelFactory ForLayerNorm(bool for_scale) {
  return [for_scale](KernelSetup& setup) -> KernelOr {
    Normalization options = {.for_scale = for_scale};
    WEFT_ASSIGN_OR_RETURN(options.axis, setup.attributes().Get<int64_t>("axis", -1));
    WEFT_ASSIGN_OR_RETURN(options.epsilon, setup.attributes().Get<float>("epsilon", 1e-5f));
    return kernels::MakeKernel(
        [options](KernelContext& context) { return LayerNormGradient(options, context); });
  };
}

constexpr float kInverseRootOfTwoPi =
    std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;

// The normal distribution's function plus x times its density.
struct GeluErfSlope {
  float operator()(float x) const {
    const float tail = dnn::NormalTail(x);
    return (x < 0 ? tail : 1 - tail) + (x * kInverseRootOfTwoPi * ExpOfNegative(-0.5f * x * x));
  }
};

// The function is x s(u), where s is the logistic function, and s' = s(u) s(-u).
struct GeluTanhSlope {
  float operator()(float x) const {
    constexpr float kFactor = 4 * kInverseRootOfTwoPi;
    constexpr float kCubic = 0.044715f;
    const float e = ExpOfNegative(-std::fabs(kFactor * x * (1 + (kCubic * x * x))));
    const float larger = 1 / (1 + e);
    const float smaller = e * larger;
    const float change = x * kFactor * (1 + (3 * kCubic * x * x)) * larger * smaller;
    return (x < 0 ? smaller : larger) + (e == 0 ? 0 : change);
  }
};

template <typename Slope>
absl::Status TimesSlope(KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(Tensor * out, AllocateResult(context, {0, 1}));
  // Threads share whole blocks, so that no element's place in a vector depends on their number.
  constexpr int64_t kBlock = 4096;
  ParallelFor(0, (out->size() + kBlock - 1) / kBlock, 1, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kBlock;
    const int64_t count = std::min(end * kBlock, out->size()) - first;
    const float* dy = context.input(0).data<float>() + first;
    const float* x = context.input(1).data<float>() + first;
    float* dx = out->mutable_data<float>() + first;
    Vectorized([=] { Fill(dx, count, [=](int64_t i) { return dy[i] * Slope{}(x[i]); }); });
  });
  return absl::OkStatus();
}

KernelOr CreateGeluGradient(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto form,
                        setup.attributes().Get<std::string>("approximate", "none"));
  if (form == "none") return kernels::MakeKernel(TimesSlope<GeluErfSlope>);
  if (form == "tanh") return kernels::MakeKernel(TimesSlope<GeluTanhSlope>);
  return InvalidArgument("approximate is \"", form, "\", but must be none or tanh");
}

}  // namespace

void RegisterRows(KernelRegistry& registry) {
  Define(registry, kGeluGradient, {2, 2}, CreateGeluGradient);
  Define(registry, kLayerNormGradient, {2, 3}, ForLayerNorm(/*for_scale=*/false));
  Define(registry, kLayerNormScaleTerms, {2, 2}, ForLayerNorm(/*for_scale=*/true));
  Define(registry, kSoftmaxGradient, {2, 2}, CreateSoftmaxGradient);
}

}  // namespace weft::gradients
