// What a Trainer needs to know of each optimizer.

#ifndef CORE_TRAINING_TRAINER_OPTIMIZER_H_
#define CORE_TRAINING_TRAINER_OPTIMIZER_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/training/trainer.h"
#include "core/training/trainer/writer.h"

namespace weft::internal {

absl::Status CheckLearningRate(double lr);
absl::Status CheckOptimizer(const Optimizer& optimizer);

// As checkpoints know it, and the tensors that it keeps for each parameter. Those start as zeros.
std::string NameOf(const Optimizer& optimizer);
std::vector<std::string> SlotsOf(const Optimizer& optimizer);

// What differs from one update to the next.
struct UpdateSettings {
  int64_t step = 1;  // Counts from 1.
  double learning_rate = 0;
  double clip = 1;  // Scales the gradients.
};

// The settings, in the form that the nodes of WriteUpdate read.
Tensor CoefficientsOf(const Optimizer& optimizer, const UpdateSettings& settings);

// Returns what replaces `tensors`, which are a parameter and then its slots. The CPU has a kernel
// for the whole update; a GPU gets it in ordinary operators.
std::vector<ValueId> WriteUpdate(Writer& writer, const Optimizer& optimizer, bool on_device,
                                 ValueId coefficients, ValueId gradient,
                                 std::span<const ValueId> tensors);

// A float64 scalar.
ValueId WriteSumOfSquares(Writer& writer, bool on_device, std::vector<ValueId> gradients);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_OPTIMIZER_H_
