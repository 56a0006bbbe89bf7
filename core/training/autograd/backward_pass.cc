#include "core/training/autograd/backward_pass.h"

#include <string>

#include "core/base/status.h"

namespace weft::internal {
namespace {

// Makes the checks that need no wait. The worker makes the rest.
absl::Status CheckGradient(const Deployment& deployment, const ValueInfo& output,
                           const Buffer& root, const Gradient& gradient) {
  const auto what = [&] { return absl::StrCat("the gradient of \"", output.name, "\""); };
  if (const auto* buffer = std::get_if<Buffer>(&gradient)) {
    return CheckBuffer(deployment, *buffer, what());
  }
  const Tensor& tensor = std::get<Tensor>(gradient);
  if (!tensor) return InvalidArgument(what(), " is null");
  if (root.is_ready()) {
    WEFT_ASSIGN_OR_RETURN(const Shape shape, root.shape());
    return CheckGradientType(output.name, tensor, shape);
  }
  if (output.Accepts(tensor.dtype(), tensor.shape())) return absl::OkStatus();
  return InvalidArgument(what(), " is ", tensor.type_string(), ", but the output is ",
                         output.type_string());
}

}  // namespace

BackwardPass::Inflow& BackwardPass::Expect(const StepOutput& output) {
  Inflow& inflow = visits_[output.step].outputs[output.output];
  inflow.worker = output.worker;
  ++inflow.count;
  return inflow;
}

absl::Status BackwardPass::AddRoot(const Buffer& root, const StepOutput& origin,
                                   const Gradient& gradient) {
  const RecordedStep& step = *steps_[origin.step];
  if (!step.is_differentiable(origin.output)) return absl::OkStatus();
  const PlacedModel& placed = step.session->placed();
  if (deployment_ != nullptr && deployment_->epoch() != placed.deployment->epoch()) {
    return InvalidArgument("the roots are on different clusters; call Backward once for each");
  }
  deployment_ = placed.deployment.get();
  WEFT_RETURN_IF_ERROR(
      CheckGradient(*deployment_, placed.model.outputs()[origin.output], root, gradient));
  Expect(origin).terms.push_back(gradient);
  return absl::OkStatus();
}

absl::Status BackwardPass::Prepare() {
  // A step's sources are earlier steps, so the loop comes to the visits that it adds.
  for (auto& [index, visit] : visits_) {
    const RecordedStep& step = *steps_[index];
    if (step.is_spent) {
      return absl::FailedPreconditionError(
          "an earlier Backward has been through a step of this pass, and freed its activations; "
          "give "
          "one Backward all the roots, or run the step again");
    }
    Mask outputs(step.forward->differentiable_outputs.size());
    for (const auto& [output, inflow] : visit.outputs) {
      outputs[output] = true;
      if (inflow.count == 1) continue;
      WEFT_ASSIGN_OR_RETURN(visit.sum, step.session->Sum());
    }
    WEFT_ASSIGN_OR_RETURN(visit.backward, step.session->BackwardFor(*step.forward, outputs));
    for (size_t input = 0; const std::optional<StepOutput>& source : step.sources) {
      if (visit.backward->inputs[input++] && source) Expect(*source);
    }
  }
  return absl::OkStatus();
}

Feeds BackwardPass::SumTerms(Dispatch& dispatch, const RecordedStep& step, Visit& visit) const {
  Feeds seeds;
  for (auto& [output, inflow] : visit.outputs) {
    // Letting go of the terms has the workers free each as soon as it has been used.
    const std::vector<Gradient> terms = std::move(inflow.terms);
    Gradient sum = terms.front();
    for (size_t i = 1; i < terms.size(); ++i) {
      const Feeds feeds = {{kFirstTerm, sum}, {kSecondTerm, terms[i]}};
      sum = dispatch.RunStage(*visit.sum, inflow.worker, feeds).at(kSumOfTerms);
    }
    const std::string& name = step.session->placed().model.outputs()[output].name;
    seeds.emplace(GradientName(name), std::move(sum));
  }
  return seeds;
}

void BackwardPass::Start(Dispatch& dispatch, ContextLease& lease) {
  // Each worker takes its runs in this order, so a parameter's sum does not depend on timing.
  std::vector<uint64_t> last_runs(deployment_->cluster()->size());
  uint32_t lane = 0;
  for (auto& [index, visit] : visits_) {
    RecordedStep& step = *steps_[index];
    const PlacedModel& placed = step.session->placed();
    const LoadedProgram& program = *visit.backward->program;
    step.is_spent = true;
    dispatch.DependOn(step.status);
    const Feeds seeds = SumTerms(dispatch, step, visit);

    RunSpec spec{.lane = lane++, .name = deployment_->epoch()->NewName()};
    NamedBuffers gradients;
    for (int worker = 0; worker < std::ssize(last_runs); ++worker) {
      if (program.stages[worker].is_empty) continue;
      spec.after = {step.name, std::exchange(last_runs[worker], spec.name)};
      lease.Attach(spec, placed.deployment, worker, PassRole::kBackward, step.name);
      gradients.merge(dispatch.RunStage(program, worker, seeds, spec));
    }
    for (size_t input = 0; input < step.sources.size(); ++input) {
      const std::optional<StepOutput>& source = step.sources[input];
      if (!source || !visit.backward->inputs[input]) continue;
      visits_.at(source->step)
          .outputs.at(source->output)
          .terms.emplace_back(gradients.at(GradientName(placed.model.inputs()[input].name)));
    }
  }
}

void BackwardPass::MarkReached(std::map<const SessionPrograms*, Mask>& reached) const {
  for (const auto& [index, visit] : visits_) {
    const Mask& added = visit.backward->parameters;
    Mask& all = reached[steps_[index]->session.get()];
    all.resize(added.size());
    for (size_t i = 0; i < added.size(); ++i) all[i] = all[i] || added[i];
  }
}

}  // namespace weft::internal
