// The optimizers' updates, and the measure of the gradients that precedes them.

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/training/define.h"
#include "core/kernels/training/loops.h"
#include "core/kernels/training/ops.h"

namespace weft::kernels {
namespace {

// The blocks are fixed, so the sum does not depend on the number of threads.
absl::Status ComputeSumOfSquares(KernelContext& context) {
  std::vector<std::span<const float>> blocks;
  for (int i = 0; i < context.num_inputs(); ++i) {
    WEFT_RETURN_IF_ERROR(RequireType(context.input(i), DType::kFloat32, "an input"));
    for (std::span<const float> rest = context.input(i).values<float>(); !rest.empty();) {
      blocks.push_back(rest.first(std::min<size_t>(rest.size(), kGrainElements)));
      rest = rest.subspan(blocks.back().size());
    }
  }
  std::vector<double> sums(blocks.size());
  ParallelFor(0, std::ssize(blocks), /*grain=*/4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      sums[i] = SumOfSquares(blocks[i].data(), std::ssize(blocks[i]));
    }
  });
  WEFT_ASSIGN_OR_RETURN(Tensor * total, context.AllocateOutput(0, DType::kFloat64, {}));
  *total->mutable_data<double>() = std::accumulate(sums.begin(), sums.end(), 0.0);
  return absl::OkStatus();
}

struct Update {
  const float* coefficients = nullptr;
  const float* gradient = nullptr;
  std::array<Updated, 3> tensors;  // The parameter, then its state.
  int64_t size = 0;
};

// Checks the inputs, and allocates the outputs.
absl::StatusOr<Update> BeginUpdate(KernelContext& context, int coefficient_count) {
  constexpr int kFirstUpdated = 2;
  const Tensor& coefficients = context.input(0);
  const Tensor& gradient = context.input(1);
  WEFT_RETURN_IF_ERROR(RequireType(coefficients, DType::kFloat32, "the coefficients"));
  WEFT_RETURN_IF_ERROR(RequireOneType(context));
  if (coefficients.size() != coefficient_count) {
    return InvalidArgument("it takes ", coefficient_count, " coefficients, but got ",
                           coefficients.size());
  }
  Update update{.coefficients = coefficients.data<float>(),
                .gradient = gradient.data<float>(),
                .size = gradient.size()};
  for (int i = 0; kFirstUpdated + i < context.num_inputs(); ++i) {
    const Tensor& old = context.input(kFirstUpdated + i);
    if (old.shape() != gradient.shape()) {
      return InvalidArgument("the gradient is ", gradient.type_string(), ", but it is to update ",
                             old.type_string());
    }
    WEFT_ASSIGN_OR_RETURN(Tensor * next, context.AllocateOutputOver({kFirstUpdated + i}, i,
                                                                    old.dtype(), old.shape()));
    update.tensors[i] = {old.data<float>(), next->mutable_data<float>()};
  }
  return update;
}

absl::Status ComputeSgd(KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Update u, BeginUpdate(context, SgdCoefficient::kCount));
  ParallelFor(0, u.size, kGrainElements, [&](int64_t begin, int64_t end) {
    SgdLoop(u.coefficients, u.gradient, u.tensors[0], u.tensors[1], begin, end);
  });
  return absl::OkStatus();
}

absl::Status ComputeAdamW(KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Update u, BeginUpdate(context, AdamWCoefficient::kCount));
  ParallelFor(0, u.size, kGrainElements, [&](int64_t begin, int64_t end) {
    AdamWLoop(u.coefficients, u.gradient, u.tensors[0], u.tensors[1], u.tensors[2], begin, end);
  });
  return absl::OkStatus();
}

}  // namespace

void RegisterUpdates(KernelRegistry& registry) {
  registry.Register(TrainingOp(kSumOfSquaresOp, 1, INT_MAX, 1, Stateless(ComputeSumOfSquares)));
  registry.Register(TrainingOp(kSgdUpdateOp, 3, 4, 2, Stateless(ComputeSgd)));
  registry.Register(TrainingOp(kAdamWUpdateOp, 5, 5, 3, Stateless(ComputeAdamW)));
}

}  // namespace weft::kernels
