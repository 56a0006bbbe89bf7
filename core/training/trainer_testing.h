// A small network for the Trainer's tests, and a reference that trains it in double precision.

#ifndef CORE_TRAINING_TRAINER_TESTING_H_
#define CORE_TRAINING_TRAINER_TESTING_H_

#include <map>
#include <string>
#include <vector>

#include "core/tensorweft.h"

namespace weft::testing {

using Tensors = std::map<std::string, Tensor>;

inline constexpr int kFeatures = 4;  // And so the number of classes.
inline constexpr int64_t kIgnored = -100;

// The same numbers in (-1, 1) for the same seed.
Tensor Noise(const Shape& shape, int seed);

struct NetOptions {
  std::vector<int> stages = {0, 0, 0};  // Of its three layers.
  bool is_sequence = false;             // Whether x is [batch, sequence, kFeatures].
  Loss loss = Loss::kCrossEntropy;      // For kModel, its output is the mean square of y.
};

// y = tanh(tanh(x * tied + bias) * inner) * transpose(tied) + offset.
Model Net(const NetOptions& options = {});

struct Examples {
  Tensors feeds;
  Tensor labels;
};

// `rows` is the shape of x without its last axis. Some labels of classes are ignored.
Examples MakeExamples(Shape rows, Loss loss, int seed);

// Trains Net with PyTorch's formulas. Its gradients are finite differences.
class Reference {
 public:
  using Weights = std::map<std::string, std::vector<double>>;

  explicit Reference(TrainerOptions options);

  Evaluation Evaluate(const Examples& examples) const { return Evaluate(weights_, examples); }
  Weights Gradients(const Examples& examples) const;
  double Step(const Examples& examples);

  const Weights& weights() const { return weights_; }
  Optimizer& optimizer() { return options_.optimizer; }

 private:
  Evaluation Evaluate(const Weights& weights, const Examples& examples) const;

  TrainerOptions options_;
  Weights weights_;
  Weights means_;
  Weights squares_;
  int steps_ = 0;
};

void ExpectNear(const absl::StatusOr<Tensors>& actual, const Reference::Weights& expected);
void ExpectSameBits(const absl::StatusOr<Tensors>& actual, const absl::StatusOr<Tensors>& expected);

// Takes both through steps on batches of the shape `rows`, and compares all that they report.
void ExpectTrainsAs(const Trainer& trainer, Reference& reference, const Shape& rows,
                    Loss loss = Loss::kCrossEntropy);

}  // namespace weft::testing

#endif  // CORE_TRAINING_TRAINER_TESTING_H_
