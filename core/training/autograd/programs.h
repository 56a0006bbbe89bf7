#ifndef CORE_TRAINING_AUTOGRAD_PROGRAMS_H_
#define CORE_TRAINING_AUTOGRAD_PROGRAMS_H_

#include <memory>
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "core/training/autograd/once_map.h"
#include "core/training/autograd/pass_graphs.h"

namespace weft::internal {

// The programs of one trainable Session. What a pass must compute depends on which inputs came from
// recorded steps and which outputs get gradients, so each is loaded the first time it is needed.
// Thread-safe. The pointers that it returns are valid while it lives.
class SessionPrograms {
 public:
  struct Forward {
    Mask inputs;
    PassGraphs graphs;
    Mask differentiable_outputs;
    ProgramPtr program;  // Null if no output is differentiable.
  };
  struct Backward {
    ProgramPtr program;
    Mask parameters;  // Those that it gives gradients.
    Mask inputs;
  };

  // Loads the programs that most passes need, and so finds the operators that have no gradient.
  static absl::StatusOr<std::shared_ptr<SessionPrograms>> Load(
      std::shared_ptr<const PlacedModel> placed);

  const PlacedModel& placed() const { return *placed_; }
  const ProgramPtr& inference() const { return inference_; }

  // For a step whose `inputs` are to get gradients.
  absl::StatusOr<const Forward*> ForwardFor(const Mask& inputs);
  absl::StatusOr<const Backward*> BackwardFor(const Forward& forward, const Mask& outputs);
  // SumGraph, on every stage.
  absl::StatusOr<ProgramPtr> Sum();
  absl::StatusOr<ProgramPtr> GradientReads(const Mask& parameters);

  std::vector<ProgramPtr> loaded() const;

 private:
  explicit SessionPrograms(std::shared_ptr<const PlacedModel> placed)
      : placed_(std::move(placed)) {}

  absl::StatusOr<ProgramPtr> Install(PartitionedGraph parts);

  const std::shared_ptr<const PlacedModel> placed_;
  ProgramPtr inference_;
  OnceMap<Mask, std::shared_ptr<const Forward>> forwards_;
  OnceMap<std::pair<Mask, Mask>, std::shared_ptr<const Backward>> backwards_;
  OnceMap<std::monostate, ProgramPtr> sum_;
  OnceMap<Mask, ProgramPtr> gradient_reads_;

  mutable std::mutex mutex_;
  std::vector<ProgramPtr> loaded_;
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_AUTOGRAD_PROGRAMS_H_
