#ifndef CORE_TRAINING_TRAINER_WEIGHTS_H_
#define CORE_TRAINING_TRAINER_WEIGHTS_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/training/checkpoint.h"
#include "core/training/context_lease.h"
#include "core/training/trainer/optimizer.h"

namespace weft::internal {

// The parameters and the optimizer's state, which stay on the workers. Not thread-safe.
//
// A change that fails half-way leaves them torn: every one must then be assigned afresh.
class Weights {
 public:
  // `sums` are the gradients that updates will find in their contexts.
  static absl::StatusOr<Weights> Load(std::shared_ptr<const PlacedModel> placed,
                                      const Optimizer& optimizer, std::span<const KeptTensor> sums);

  // Each parameter, followed by its slots.
  const std::vector<CheckpointEntry>& entries() const { return entries_; }

  // Applies the sums in `context`, as all of `dispatch`, and refreshes the copies of tied
  // parameters within `timeout`. Ctrl-C does not stop it.
  absl::Status Update(Dispatch dispatch, ContextLease& context, const UpdateSettings& settings,
                      absl::Duration timeout) const;

  // The first replica's tensors, by entry. While these live, an update cannot work in place.
  absl::StatusOr<std::vector<Buffer>> Read() const;

  // Replaces one tensor on its owner, in every replica. Call ShareTied after the last.
  absl::Status Assign(size_t entry, const Tensor& tensor) const;
  // Refreshes the copies that other stages hold of a tied parameter.
  absl::Status ShareTied() const;

 private:
  Weights(std::shared_ptr<const PlacedModel> placed, const Optimizer& optimizer);

  Deployment& deployment() const { return *placed_->deployment; }
  void WriteUpdates(Writer& writer, int stage, std::span<const KeptTensor> sums) const;
  absl::StatusOr<ProgramPtr> LoadForEach(
      absl::FunctionRef<void(Writer&, size_t entry)> write) const;
  // Runs `program` on every worker. `name` is as in RunSpec.
  Future<> Change(Dispatch dispatch, const LoadedProgram& program, const Feeds& feeds,
                  uint64_t name = 0, ContextLease* context = nullptr) const;
  // Refreshes the copies after `update`. It follows the runs called `name`, and takes that over.
  absl::Status ShareAfter(const Future<>& update, uint64_t& name, absl::Duration timeout) const;

  std::shared_ptr<const PlacedModel> placed_;
  Optimizer optimizer_;
  std::vector<CheckpointEntry> entries_;
  std::vector<KeptTensor> tensors_;  // By entry.
  ProgramPtr update_;
  ProgramPtr share_;
  ProgramPtr read_;
};

// Whether a replica of the stage has a GPU.
bool StageUsesDevice(const Deployment& deployment, int stage);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_WEIGHTS_H_
