#ifndef CORE_TRAINING_AUTOGRAD_BACKWARD_PASS_H_
#define CORE_TRAINING_AUTOGRAD_BACKWARD_PASS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/training/autograd/programs.h"
#include "core/training/context_lease.h"

namespace weft::internal {

using Gradient = Feeds::mapped_type;

struct StepOutput {
  size_t step = 0;    // Among a context's.
  size_t output = 0;  // Among the model's.
  int worker = 0;
};

struct RecordedStep {
  bool is_differentiable(size_t output) const { return forward->differentiable_outputs[output]; }

  std::shared_ptr<SessionPrograms> session;
  const SessionPrograms::Forward* forward = nullptr;
  uint64_t name = 0;  // Of its runs, and of its pass.
  Future<> status;
  std::vector<std::optional<StepOutput>> sources;  // By input, for those that get gradients.
  bool is_spent = false;                           // A backward pass has used what it saved.
};

// One call of Backward. It is a single Dispatch, in which gradients go from step to step as
// Buffers, so the client waits only once. Call the methods in order. Not thread-safe.
class BackwardPass {
 public:
  // Nobody else may read or write the steps' `is_spent` meanwhile.
  explicit BackwardPass(std::vector<std::shared_ptr<RecordedStep>> steps)
      : steps_(std::move(steps)) {}

  absl::Status AddRoot(const Buffer& root, const StepOutput& origin, const Gradient& gradient);

  // Finds the steps that gradients reach, and loads their programs. It changes nothing.
  absl::Status Prepare();

  // Null if there is nothing to differentiate.
  const Deployment* deployment() const { return deployment_; }

  void Start(Dispatch& dispatch, ContextLease& lease);

  // Adds the parameters that it gives gradients to those of each session.
  void MarkReached(std::map<const SessionPrograms*, Mask>& reached) const;

 private:
  // What reaches one output. The terms are added in order: roots, then later steps first.
  struct Inflow {
    int worker = 0;
    int count = 0;
    std::vector<Gradient> terms;
  };
  struct Visit {
    std::map<size_t, Inflow> outputs;
    const SessionPrograms::Backward* backward = nullptr;
    ProgramPtr sum;  // If an output has several terms.
  };

  Inflow& Expect(const StepOutput& output);
  Feeds SumTerms(Dispatch& dispatch, const RecordedStep& step, Visit& visit) const;

  const std::vector<std::shared_ptr<RecordedStep>> steps_;
  std::map<size_t, Visit, std::greater<>> visits_;  // By step, last first.
  const Deployment* deployment_ = nullptr;
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_AUTOGRAD_BACKWARD_PASS_H_
