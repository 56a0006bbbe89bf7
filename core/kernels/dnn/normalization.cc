// LayerNormalization, RMSNormalization and LpNormalization.

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/strided.h"

namespace weft::dnn {
namespace {

// Unless it `centres`, it is RMSNormalization, which has no bias and no mean.
class LayerNormalization final : public Kernel {
 public:
  static KernelOr Create(KernelSetup& setup, Form form, bool centres) {
    auto kernel = std::make_unique<LayerNormalization>();
    kernel->form_ = form;
    const Attributes& attributes = setup.attributes();
    kernel->centres_ = centres;
    WEFT_ASSIGN_OR_RETURN(kernel->axis_, attributes.Get<int64_t>("axis", -1));
    WEFT_ASSIGN_OR_RETURN(kernel->epsilon_, attributes.Get<float>("epsilon", 1e-5f));
    WEFT_ASSIGN_OR_RETURN(const int64_t stash_type, attributes.Get<int64_t>("stash_type", 1));
    if (DTypeFromNumber(stash_type) != DType::kFloat32) {
      return absl::UnimplementedError(
          absl::StrCat("stash_type is ", stash_type, ", but only 1 (float32) is supported"));
    }
    return kernel;
  }

  absl::Status Compute(KernelContext& context) const override {
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    const Tensor& x = context.input(0);
    const Tensor& scale = context.input(1);
    const Tensor& bias = context.input(2);
    WEFT_ASSIGN_OR_RETURN(const int axis, ResolveAxis(axis_, x));

    bool one_pass = true;
    for (const Tensor* operand : {&scale, &bias}) {
      if (!*operand) continue;
      const bool fits = BroadcastsTo(operand->shape(), x.shape());
      if (!fits && form_ == Form::kStandard) {
        return InvalidArgument(
            operand == &scale ? "the scale" : "the bias", " is ", FormatShape(operand->shape()),
            ", which cannot be broadcast to the input's ", FormatShape(x.shape()));
      }
      const int inner = std::max(0, operand->rank() - (x.rank() - axis));
      one_pass &= fits && operand->size() == SizeFrom(x, axis) &&
                  operand->size() == SizeFrom(*operand, inner);
    }
    if (one_pass) {
      WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateOverInput(context));
      return Normalize(context, axis, scale.data<float>(), bias.data<float>(), *y);
    }
    Allocator& allocator = context.allocator();
    WEFT_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(DType::kFloat32, x.shape(), allocator));
    WEFT_RETURN_IF_ERROR(Normalize(context, axis, nullptr, nullptr, y));
    WEFT_ASSIGN_OR_RETURN(y, Multiply(y, scale, allocator));
    if (bias) {
      WEFT_ASSIGN_OR_RETURN(y, Add(y, bias, allocator));
    }
    context.SetOutput(0, std::move(y));
    return absl::OkStatus();
  }

 private:
  // Also sets the outputs Mean and InvStdDev, if the node has them.
  absl::Status Normalize(KernelContext& context, int axis, const float* scale, const float* bias,
                         Tensor& y) const {
    const Tensor& x = context.input(0);
    Shape reduced = x.shape();
    std::fill(reduced.begin() + axis, reduced.end(), 1);
    WEFT_ASSIGN_OR_RETURN(float* means, centres_ ? AllocateIfWanted(context, 1, reduced) : nullptr);
    WEFT_ASSIGN_OR_RETURN(float* factors, AllocateIfWanted(context, centres_ ? 2 : 1, reduced));
    if (x.size() == 0 && means == nullptr && factors == nullptr) return absl::OkStatus();
    const int64_t length = SizeFrom(x, axis);
    ParallelFor(0, NumElements(reduced), GrainFor(length), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* in = x.data<float>() + (i * length);
        float* out = y.mutable_data<float>() + (i * length);
        const Moments moments = centres_
                                    ? NormalizeRow(in, scale, bias, epsilon_, out, length)
                                    : Moments{0, RmsNormalizeRow(in, scale, epsilon_, out, length)};
        if (means != nullptr) means[i] = moments.mean;
        if (factors != nullptr) factors[i] = moments.inverse_deviation;
      }
    });
    return absl::OkStatus();
  }

  Form form_ = Form::kStandard;
  bool centres_ = true;
  int64_t axis_ = -1;
  float epsilon_ = 0;
};

// A line of zeros stays as it is.
template <typename T>
void DivideByNorms(const Tensor& x, int axis, int64_t p, Tensor& y) {
  const int64_t step = SizeFrom(x, axis + 1);
  const int64_t end = x.dim(axis) * step;
  ForEachLine(x.size(), x.dim(axis), step, [&](int64_t start) {
    const T* in = x.data<T>() + start;
    T* out = y.mutable_data<T>() + start;
    double sum = 0;
    for (int64_t i = 0; i < end; i += step) sum += p == 1 ? std::abs(in[i]) : double{in[i]} * in[i];
    const double norm = p == 1 ? sum : std::sqrt(sum);
    for (int64_t i = 0; i < end; i += step) out[i] = norm == 0 ? 0 : static_cast<T>(in[i] / norm);
  });
}

KernelOr CreateLpNormalization(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t given, setup.attributes().Get<int64_t>("axis", -1));
  WEFT_ASSIGN_OR_RETURN(const int64_t p, setup.attributes().Get<int64_t>("p", 2));
  if (p != 1 && p != 2) return InvalidArgument("p is ", p, ", but must be 1 or 2");
  return kernels::MakeKernel([=](KernelContext& context) -> absl::Status {
    WEFT_RETURN_IF_ERROR(RequireFloatsOrDoubles(context));
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x));
    WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateOverInput(context));
    (x.dtype() == DType::kFloat32 ? DivideByNorms<float> : DivideByNorms<double>)(x, axis, p, *y);
    return absl::OkStatus();
  });
}

}  // namespace

KernelOr CreateRmsNormalization(KernelSetup& setup) {
  return LayerNormalization::Create(setup, Form::kStandard, /*centres=*/false);
}

void RegisterNormalization(KernelRegistry& registry) {
  for (const Form form : {Form::kStandard, Form::kFused}) {
    Define(registry, "LayerNormalization", form, {2, 3, 3}, [form](KernelSetup& setup) {
      return LayerNormalization::Create(setup, form, /*centres=*/true);
    });
  }
  Define(registry, "RMSNormalization", Form::kStandard, {2, 2}, CreateRmsNormalization);
  Define(registry, "LpNormalization", Form::kStandard, {1, 1}, CreateLpNormalization,
         kernels::kFloatTypes);
}

}  // namespace weft::dnn
