#include "core/training/autograd/programs.h"

#include <algorithm>

#include "core/base/status.h"

namespace weft::internal {

absl::StatusOr<std::shared_ptr<SessionPrograms>> SessionPrograms::Load(
    std::shared_ptr<const PlacedModel> placed) {
  std::shared_ptr<SessionPrograms> self(new SessionPrograms(std::move(placed)));
  const PlacedModel& model = self->placed();
  WEFT_ASSIGN_OR_RETURN(const Forward* forward, self->ForwardFor(Mask(model.graph.inputs.size())));
  if (forward->program != nullptr) {
    WEFT_RETURN_IF_ERROR(self->BackwardFor(*forward, forward->differentiable_outputs).status());
  }
  WEFT_ASSIGN_OR_RETURN(self->inference_, self->Install(model.Cut(model.graph)));
  return self;
}

absl::StatusOr<ProgramPtr> SessionPrograms::Install(PartitionedGraph parts) {
  WEFT_ASSIGN_OR_RETURN(ProgramPtr program, placed_->deployment->Load(std::move(parts)));
  std::lock_guard lock(mutex_);
  loaded_.push_back(program);
  return program;
}

absl::StatusOr<const SessionPrograms::Forward*> SessionPrograms::ForwardFor(const Mask& inputs) {
  const auto make = [&]() -> absl::StatusOr<std::shared_ptr<const Forward>> {
    WEFT_ASSIGN_OR_RETURN(PassGraphs graphs, PassGraphs::Make(*placed_, inputs));
    const Mask outputs = graphs.differentiable_outputs();
    ProgramPtr program;
    if (std::ranges::count(outputs, true) > 0) {
      WEFT_ASSIGN_OR_RETURN(program, Install(graphs.CutFor(outputs).programs.forward));
    }
    return std::make_shared<const Forward>(inputs, std::move(graphs), outputs, std::move(program));
  };
  WEFT_ASSIGN_OR_RETURN(const auto forward, forwards_.Get(inputs, make));
  return forward.get();
}

absl::StatusOr<const SessionPrograms::Backward*> SessionPrograms::BackwardFor(
    const Forward& forward, const Mask& outputs) {
  const auto make = [&]() -> absl::StatusOr<std::shared_ptr<const Backward>> {
    PassGraphs::Cut cut = forward.graphs.CutFor(outputs);
    WEFT_ASSIGN_OR_RETURN(ProgramPtr program, Install(std::move(cut.programs.backward)));
    return std::make_shared<const Backward>(std::move(program), cut.parameters, cut.inputs);
  };
  WEFT_ASSIGN_OR_RETURN(const auto backward, backwards_.Get({forward.inputs, outputs}, make));
  return backward.get();
}

absl::StatusOr<ProgramPtr> SessionPrograms::Sum() {
  return sum_.Get({}, [&] {
    return Install({.stages = std::vector(placed_->plan.stages.size(), SumGraph())});
  });
}

absl::StatusOr<ProgramPtr> SessionPrograms::GradientReads(const Mask& parameters) {
  return gradient_reads_.Get(parameters,
                             [&] { return Install(CutGradientReads(*placed_, parameters)); });
}

std::vector<ProgramPtr> SessionPrograms::loaded() const {
  std::lock_guard lock(mutex_);
  return loaded_;
}

}  // namespace weft::internal
