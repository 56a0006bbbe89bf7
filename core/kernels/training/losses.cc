// Each loss and its gradient, in one visit to the model's output.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/float_loops.h"
#include "core/kernels/training/define.h"
#include "core/kernels/training/loops.h"
#include "core/kernels/training/ops.h"

namespace weft::kernels {
namespace {

struct Totals {
  double loss = 0;
  int64_t correct = 0;
};

struct Gradient {
  float* data = nullptr;
  float scale = 0;
};

absl::StatusOr<Gradient> AllocateGradient(KernelContext& context) {
  const Tensor& output = context.input(0);
  WEFT_RETURN_IF_ERROR(RequireType(output, DType::kFloat32, "the model's output"));
  WEFT_RETURN_IF_ERROR(RequireScalar(context.input(2), DType::kFloat32, "scale"));
  WEFT_ASSIGN_OR_RETURN(Tensor * gradient,
                        context.AllocateOutputOver({0}, 1, output.dtype(), output.shape()));
  return Gradient{gradient->mutable_data<float>(), *context.input(2).data<float>()};
}

// Adds up in order, so the result does not depend on how threads shared the parts.
absl::Status SetTotals(KernelContext& context, std::span<const Totals> parts) {
  WEFT_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, DType::kFloat64, {kLossTotals}));
  const std::span<double> totals = output->mutable_values<double>();
  std::ranges::fill(totals, 0);
  for (const Totals& part : parts) {
    totals[kLossSum] += part.loss;
    totals[kCorrectLabels] += static_cast<double>(part.correct);
  }
  return absl::OkStatus();
}

// `gradient` may be `logits`.
Totals CrossEntropyOfRow(const float* logits, int64_t classes, int64_t label, float scale,
                         float* gradient) {
  float largest = 0;
  BestFloatLoops().fold_max(logits, classes, &largest);
  const int64_t best = std::find(logits, logits + classes, largest) - logits;
  const double shortfall = double{largest} - logits[label];
  dnn::SoftmaxRow(logits, /*mask=*/nullptr, gradient, classes);
  if (best == classes) return {.loss = std::numeric_limits<double>::quiet_NaN()};
  // The label's own probability may have underflowed, but the largest cannot.
  const double loss = shortfall - std::log(double{gradient[best]});
  gradient[label] -= 1;
  dnn::AffineRow(gradient, /*shift=*/0, scale, /*bias=*/0, gradient, classes);
  return {.loss = loss, .correct = best == label ? 1 : 0};
}

absl::Status CheckLabels(const Tensor& logits, const Tensor& labels, int64_t ignored) {
  WEFT_RETURN_IF_ERROR(RequireType(labels, DType::kInt64, "labels"));
  if (logits.rank() != labels.rank() + 1 ||
      !std::ranges::equal(std::span(logits.shape()).first(labels.rank()), labels.shape())) {
    return InvalidArgument("the labels are ", labels.type_string(), ", but the logits are ",
                           logits.type_string(),
                           "; cross-entropy takes the logits' shape without their last axis");
  }
  const int64_t classes = logits.shape().back();
  for (const int64_t label : labels.values<int64_t>()) {
    if (label == ignored || (label >= 0 && label < classes)) continue;
    return InvalidArgument("label ", label, " is out of range: the model has ", classes,
                           " classes, which count from 0, and the ignored index is ", ignored);
  }
  return absl::OkStatus();
}

KernelOr MakeCrossEntropy(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t ignored, setup.attributes().Get<int64_t>("ignore_index"));
  return MakeKernel([ignored](KernelContext& context) -> absl::Status {
    const Tensor& logits = context.input(0);
    const Tensor& labels = context.input(1);
    WEFT_RETURN_IF_ERROR(CheckLabels(logits, labels, ignored));
    WEFT_ASSIGN_OR_RETURN(const Gradient gradient, AllocateGradient(context));
    const int64_t classes = logits.shape().back();
    std::vector<Totals> rows(labels.size());
    ParallelFor(0, labels.size(), GrainFor(classes), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t label = labels.data<int64_t>()[row];
        float* out = gradient.data + (row * classes);
        if (label == ignored) {
          std::fill_n(out, classes, 0.0F);
        } else {
          rows[row] = CrossEntropyOfRow(logits.data<float>() + (row * classes), classes, label,
                                        gradient.scale, out);
        }
      }
    });
    return SetTotals(context, rows);
  });
}

absl::Status ComputeSquaredError(KernelContext& context) {
  const Tensor& output = context.input(0);
  const Tensor& labels = context.input(1);
  WEFT_RETURN_IF_ERROR(RequireType(labels, DType::kFloat32, "labels"));
  if (labels.shape() != output.shape()) {
    return InvalidArgument("the labels are ", labels.type_string(), ", but the model's output is ",
                           output.type_string(), "; the mean squared error needs one shape");
  }
  WEFT_ASSIGN_OR_RETURN(const Gradient gradient, AllocateGradient(context));
  std::vector<Totals> blocks((output.size() + kGrainElements - 1) / kGrainElements);
  ParallelFor(0, std::ssize(blocks), /*grain=*/1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kGrainElements;
      const int64_t size = std::min(kGrainElements, output.size() - first);
      const Operand operands[] = {{output.data<float>() + first, 1},
                                  {labels.data<float>() + first, 1}};
      float* error = gradient.data + first;
      BestFloatLoops().subtract(operands, error, size);
      blocks[block].loss = SumOfSquares(error, size);
      dnn::AffineRow(error, /*shift=*/0, 2 * gradient.scale, /*bias=*/0, error, size);
    }
  });
  return SetTotals(context, blocks);
}

absl::Status ComputeOwnLoss(KernelContext& context) {
  const Tensor& output = context.input(0);
  if (output.size() != 1) {
    return InvalidArgument("the model's output is ", output.type_string(),
                           ", but a loss has one element; choose another output, or another loss");
  }
  WEFT_ASSIGN_OR_RETURN(const Gradient gradient, AllocateGradient(context));
  const Totals totals{.loss = *output.data<float>()};
  *gradient.data = gradient.scale;
  return SetTotals(context, {&totals, 1});
}

}  // namespace

void RegisterLosses(KernelRegistry& registry) {
  registry.Register(TrainingOp(kCrossEntropyOp, 3, 3, 2, MakeCrossEntropy));
  registry.Register(TrainingOp(kSquaredErrorOp, 3, 3, 2, Stateless(ComputeSquaredError)));
  registry.Register(TrainingOp(kOwnLossOp, 1, 3, 2, Stateless(ComputeOwnLoss)));
}

}  // namespace weft::kernels
