#ifndef CORE_TRAINING_TRAINER_PASSES_H_
#define CORE_TRAINING_TRAINER_PASSES_H_

#include <string>
#include <vector>

#include "core/training/trainer.h"
#include "core/training/trainer/writer.h"

namespace weft::internal {

// The programs that take a micro-batch through a model, its loss, and back.
struct Passes {
  // `options` has its numbers of replicas and micro-batches filled in.
  static absl::StatusOr<Passes> Load(const PlacedModel& placed, const TrainerOptions& options);

  // It reads the model's inputs and the two named here. Its one output is the loss's totals.
  ProgramPtr forward;
  std::string labels_input;
  std::string scale_input;

  // They add to the sums in the run's context. The last micro-batch's also all-reduces those.
  ProgramPtr backward;  // Null if every micro-batch is the last.
  ProgramPtr last_backward;
  std::vector<int> leads;  // See LeadsOf.

  // One for each parameter that the loss depends on, under the parameter's key.
  std::vector<KeptTensor> sums;
};

KeptTensor KeptAs(const PlacedModel& placed, const PlacedModel::Variable& parameter);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_PASSES_H_
