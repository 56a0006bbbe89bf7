// Softmax, LogSoftmax and Gelu.

#include "core/kernels/dnn/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/strided.h"

namespace weft::dnn {
namespace {

// Over `length` elements that are `step` apart.
void SoftmaxOfDoubles(bool logarithm, const double* x, double* y, int64_t length, int64_t step) {
  const int64_t end = length * step;
  double largest = -std::numeric_limits<double>::infinity();
  for (int64_t i = 0; i < end; i += step) largest = std::max(largest, x[i]);
  double sum = 0;
  for (int64_t i = 0; i < end; i += step) sum += std::exp(x[i] - largest);
  const double log_sum = std::log(sum);
  for (int64_t i = 0; i < end; i += step) {
    y[i] = logarithm ? x[i] - largest - log_sum : std::exp(x[i] - largest) / sum;
  }
}

double GeluOfDouble(Activation activation, double x) {
  if (activation == Activation::kGeluErf) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  const double u = std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + (0.044715 * x * x * x));
  return x * (1 + std::tanh(u)) / 2;
}

KernelOr CreateSoftmax(KernelSetup& setup, bool logarithm) {
  const int64_t usual_axis = setup.opset() < Softmax::kSingleAxisOpset ? 1 : -1;
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis", usual_axis));
  const Softmax softmax = {axis, setup.opset(), logarithm};
  return kernels::MakeKernel([softmax](KernelContext& context) -> absl::Status {
    WEFT_RETURN_IF_ERROR(RequireFloatsOrDoubles(context));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateOverInput(context));
    return softmax.Apply(context.input(0), *y, context.allocator());
  });
}

KernelOr CreateGelu(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const std::string approximate,
                        setup.attributes().Get<std::string>("approximate", "none"));
  if (approximate != "none" && approximate != "tanh") {
    return InvalidArgument("approximate is \"", approximate, "\", but must be none or tanh");
  }
  const Activation activation =
      approximate == "none" ? Activation::kGeluErf : Activation::kGeluTanh;
  return kernels::MakeKernel([activation](KernelContext& context) -> absl::Status {
    WEFT_RETURN_IF_ERROR(RequireFloatsOrDoubles(context));
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateOverInput(context));
    if (x.dtype() == DType::kFloat32) {
      Activate(activation, x, *y);
    } else {
      std::ranges::transform(x.values<double>(), y->mutable_data<double>(),
                             [=](double value) { return GeluOfDouble(activation, value); });
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status Softmax::Apply(const Tensor& x, Tensor& y, Allocator& scratch) const {
  WEFT_ASSIGN_OR_RETURN(const int first, ResolveAxis(axis, x));
  if (x.size() == 0) return absl::OkStatus();
  const int64_t length = opset < kSingleAxisOpset ? SizeFrom(x, first) : x.dim(first);
  const int64_t inner = SizeFrom(x, first) / length;
  if (x.dtype() == DType::kFloat64) {
    ForEachLine(x.size(), length, inner, [&](int64_t start) {
      SoftmaxOfDoubles(logarithm, x.data<double>() + start, y.mutable_data<double>() + start,
                       length, inner);
    });
    return absl::OkStatus();
  }
  const auto apply_to_rows = [&](const float* in, float* out) {
    ParallelFor(0, x.size() / length, GrainFor(length), [&](int64_t begin, int64_t end) {
      for (int64_t start = begin * length; start < end * length; start += length) {
        if (logarithm) {
          LogSoftmaxRow(in + start, out + start, length);
        } else {
          SoftmaxRow(in + start, nullptr, out + start, length);
        }
      }
    });
  };
  if (inner == 1) {
    apply_to_rows(x.data<float>(), y.mutable_data<float>());
    return absl::OkStatus();
  }
  const Shape shape = {x.size() / (length * inner), length, inner};
  WEFT_ASSIGN_OR_RETURN(Tensor rows,
                        Tensor::Allocate(DType::kFloat32, ChannelsLastShape(shape), scratch));
  MoveChannelsLast(x.View(shape), rows);
  apply_to_rows(rows.data<float>(), rows.mutable_data<float>());
  MoveChannelsFirst(rows, y);
  return absl::OkStatus();
}

void RegisterSoftmax(KernelRegistry& registry) {
  for (const bool logarithm : {false, true}) {
    Define(
        registry, logarithm ? "LogSoftmax" : "Softmax", Form::kStandard, {1, 1},
        [=](KernelSetup& setup) { return CreateSoftmax(setup, logarithm); }, kernels::kFloatTypes);
  }
  Define(registry, "Gelu", Form::kStandard, {1, 1}, CreateGelu, kernels::kFloatTypes);
}

}  // namespace weft::dnn
