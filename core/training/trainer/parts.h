// Checks a batch and its labels, and cuts them into a part for each replica and micro-batch.

#ifndef CORE_TRAINING_TRAINER_PARTS_H_
#define CORE_TRAINING_TRAINER_PARTS_H_

#include <cstdint>
#include <vector>

#include "core/training/batch.h"
#include "core/training/trainer.h"

namespace weft::internal {

struct BatchPart {
  Feeds feeds;
  Tensor labels;  // Null for a model's own loss.
  // What the total of its loss counts for in the batch's mean, and so the scale of its gradients.
  double weight = 0;
};

struct Batch {
  std::vector<std::vector<BatchPart>> parts;  // By micro-batch, then by replica.
  int64_t count = 0;                          // As in Evaluation.
};

// A small batch makes fewer micro-batches than the options ask for, so no part is empty. A replica
// for which no row is left must still join the all-reduces: it repeats the first, with no weight.
absl::StatusOr<Batch> CutBatch(const Model& model, const TrainerOptions& options,
                               const NamedTensors& feeds, const Tensor& labels);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_PARTS_H_
