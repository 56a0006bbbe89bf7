#ifndef CORE_TRAINING_TRAINER_H_
#define CORE_TRAINING_TRAINER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/session/session.h"
#include "core/training/parameters.h"

namespace weft {

// Both optimizers follow PyTorch's definitions.
struct Sgd {
  double lr = 0.01;
  double momentum = 0;
  double weight_decay = 0;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

using Optimizer = std::variant<Sgd, AdamW>;

enum class Loss : uint8_t {
  // The output holds logits, with the classes last, and the labels hold an integer for each row of
  // them. The mean is over the labels of the whole batch that are not ignored.
  kCrossEntropy,
  // The labels have the output's shape. The mean is over all elements.
  kMse,
  // The output is itself the mean loss of the rows that the model was fed. There are no labels.
  kModel,
};

struct TrainerOptions {
  SessionOptions session;  // Its workers hold `replicas` copies of a pipeline of stages.
  ParameterOptions parameters;
  Loss loss = Loss::kCrossEntropy;
  std::string output;  // The one that the loss reads. Empty: the first.
  int64_t ignore_index = -100;
  Optimizer optimizer;
  double max_gradient_norm = 0;  // Of all gradients together. 0: they are not clipped.
  // The parts into which each replica cuts its share of a batch. 0: one if there is one stage, and
  // otherwise enough to fill the pipeline.
  int micro_batches = 0;
  // Inputs that every part gets whole. The others are split along their first axis.
  std::vector<std::string> shared_inputs;
  uint64_t bucket_bytes = uint64_t{1} << 20;  // Smaller gradients share an all-reduce.
};

struct Evaluation {
  double loss = 0;
  int64_t count = 0;    // What the loss is the mean over: labels, elements or rows.
  int64_t correct = 0;  // For cross-entropy: the labels that have the largest logit.
};

// Where training is in its data, in the caller's own terms, as {"epoch": 3, "batch": 17}.
using DataPosition = std::map<std::string, int64_t>;

// Trains a model on a cluster. Parameters and optimizer state stay on the workers that own them.
// A cheap handle, and thread-safe: its calls take turns.
class Trainer {
 public:
  static absl::StatusOr<Trainer> Create(const Model& model, const Cluster& cluster,
                                        const TrainerOptions& options = {});
  // Trains in this process.
  static absl::StatusOr<Trainer> Create(const Model& model, const TrainerOptions& options = {});

  const Model& model() const;
  const Plan& plan() const;
  const ParameterReport& parameter_report() const;
  Cluster cluster() const;

  // Updates the parameters from one batch, and returns its loss from before the update. If the loss
  // or a gradient is not finite, or the batch is bad, it fails and changes nothing.
  absl::StatusOr<double> Step(const std::map<std::string, Tensor>& feeds, const Tensor& labels,
                              const RunOptions& options = {}) const;

  absl::StatusOr<Evaluation> Evaluate(const std::map<std::string, Tensor>& feeds,
                                      const Tensor& labels, const RunOptions& options = {}) const;

  // The gradients that Step would take, before clipping. It changes nothing.
  absl::StatusOr<std::map<std::string, Tensor>> Gradients(
      const std::map<std::string, Tensor>& feeds, const Tensor& labels,
      const RunOptions& options = {}) const;

  // The updates made so far, with those before the checkpoint that it resumed from.
  int64_t steps() const;
  double learning_rate() const;
  absl::Status SetLearningRate(double lr) const;

  // Copies the trained parameters to this process.
  absl::StatusOr<std::map<std::string, Tensor>> Parameters() const;

  // Writes the model, with the trained parameters in place of the originals, as an ONNX file.
  absl::Status Export(const std::string& path) const;

  // Replaces the checkpoint in `directory`. Whatever happens, the old one or the new one is whole.
  absl::Status SaveCheckpoint(const std::string& directory,
                              const DataPosition& position = {}) const;
  // Takes the parameters, the optimizer's state, the learning rate and the count of steps from a
  // checkpoint, which any number of workers may have made. NotFound if there is none.
  absl::StatusOr<DataPosition> LoadCheckpoint(const std::string& directory) const;

 private:
  struct State;
  explicit Trainer(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace weft

#endif  // CORE_TRAINING_TRAINER_H_
