// The operators that a Trainer adds to a model. They are in the internal domain, and on float32.

#ifndef CORE_KERNELS_TRAINING_OPS_H_
#define CORE_KERNELS_TRAINING_OPS_H_

#include <cstdint>
#include <string_view>

#include "core/executor/kernel_registry.h"

namespace weft::kernels {

// A loss takes a model's output, labels, and a scalar `scale`. It gives its totals, and the
// gradient of `scale` times the first of them, which overwrites the model's output where it may.
//
// Over logits with the classes last, and int64 labels. Its attribute is "ignore_index".
inline constexpr std::string_view kCrossEntropyOp = "CrossEntropy";
inline constexpr std::string_view kSquaredErrorOp = "SquaredError";
// For an output of one element, which is the loss. The labels are left out.
inline constexpr std::string_view kOwnLossOp = "OwnLoss";

// The places in a loss's totals, which are float64.
enum LossTotal : uint8_t { kLossSum, kCorrectLabels, kLossTotals };

// Of the elements of any number of inputs, as a float64 scalar, which is finite if they all are.
inline constexpr std::string_view kSumOfSquaresOp = "SumOfSquares";

// An update takes a list of coefficients, a gradient, a parameter and its optimizer state. It gives
// the new parameter and state, over the old where it may. Every processor gives the same bits.
//
// The state is the momentum, or nothing.
inline constexpr std::string_view kSgdUpdateOp = "SgdUpdate";
// The state is the running means of the gradient and of its square.
inline constexpr std::string_view kAdamWUpdateOp = "AdamWUpdate";

// The places in the coefficients, where g is the gradient and p the parameter.
//
//   g = clip * g + decay * p;   m = momentum * m + g;   p -= rate * m
struct SgdCoefficient {
  enum : uint8_t { kClip, kDecay, kMomentum, kRate, kCount };
};
//   g *= clip;   m += mean_rate * (g - m);   v = square_keep * v + square_rate * g * g
//   p = shrink * p - rate * m / (correction * sqrt(v) + epsilon)
struct AdamWCoefficient {
  enum : uint8_t {
    kClip,
    kMeanRate,
    kSquareKeep,
    kSquareRate,
    kShrink,
    kRate,
    kCorrection,
    kEpsilon,
    kCount,
  };
};

void RegisterLosses(KernelRegistry& registry);
void RegisterUpdates(KernelRegistry& registry);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_TRAINING_OPS_H_
