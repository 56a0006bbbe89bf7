#include "core/training/autograd/tape.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/training/call_lock.h"

namespace weft::internal {

Tape::BufferId Tape::IdOf(const Buffer& buffer) {
  const RemoteValue& value = RemoteOf(buffer);
  return {value.producer().epoch.get(), value.name()};
}

absl::Status Tape::CheckLive() const {
  if (contents_.lease != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError("the autograd context has been released");
}

absl::Status Tape::CheckWhole() const {
  WEFT_RETURN_IF_ERROR(CheckLive());
  if (failure_.ok()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the context's gradients are incomplete, so start a new one; its Backward failed: ",
      failure_.message()));
}

std::optional<StepOutput> Tape::Find(const Buffer& buffer) const {
  const auto entry = contents_.outputs.find(IdOf(buffer));
  return entry == contents_.outputs.end() ? std::nullopt : std::optional(entry->second);
}

absl::StatusOr<NamedBuffers> Tape::Record(const std::shared_ptr<SessionPrograms>& session,
                                          Dispatch& dispatch, const Feeds& feeds) {
  WEFT_RETURN_IF_ERROR(origin_.Check());
  const PlacedModel& placed = session->placed();
  const auto step = std::make_shared<RecordedStep>(
      session, nullptr, placed.deployment->epoch()->NewName(), dispatch.result());
  Mask inputs;
  std::unique_lock lock(mutex_);
  WEFT_RETURN_IF_ERROR(CheckLive());
  std::shared_ptr<ContextLease> lease = contents_.lease;
  for (const ValueInfo& input : placed.model.inputs()) {
    const auto* buffer = std::get_if<Buffer>(&feeds.at(input.name));
    const std::optional<StepOutput> source = buffer != nullptr ? Find(*buffer) : std::nullopt;
    inputs.push_back(source && input.dtype == DType::kFloat32 &&
                     contents_.steps[source->step]->is_differentiable(source->output));
    step->sources.push_back(inputs.back() ? source : std::nullopt);
  }
  lock.unlock();

  WEFT_ASSIGN_OR_RETURN(step->forward, session->ForwardFor(inputs));
  NamedBuffers outputs =
      step->forward->program == nullptr
          ? dispatch.Run(*session->inference(), /*replica=*/0, feeds)
          : lease->Run(dispatch, placed.deployment, *step->forward->program, /*replica=*/0, feeds,
                       {.name = step->name}, PassRole::kForward, step->name);
  lease.reset();

  lock.lock();
  if (contents_.lease == nullptr) {  // Another thread has released it meanwhile.
    lock.unlock();
    return outputs;
  }
  for (size_t i = 0; const ValueInfo& output : placed.model.outputs()) {
    const Buffer& buffer = outputs.at(output.name);
    contents_.outputs.emplace(IdOf(buffer),
                              StepOutput{contents_.steps.size(), i++, buffer.worker()});
  }
  contents_.steps.push_back(step);
  lock.unlock();
  return outputs;
}

absl::StatusOr<Promise<>> Tape::AwaitTurn(const RunOptions& options) {
  WEFT_RETURN_IF_ERROR(origin_.Check());
  Promise<> turn;
  std::unique_lock lock(mutex_);
  const std::optional<Future<>> earlier = std::exchange(last_turn_, turn.future());
  lock.unlock();
  if (!earlier || earlier->is_ready()) return turn;
  absl::Status came = AwaitEarlierCall("the autograd context", options, [&](absl::Duration slice) {
    return earlier->WaitFor(slice);
  });
  if (came.ok()) return turn;
  earlier->OnReady(
      [turn = std::move(turn)](const absl::Status& ended) mutable { turn.Set(ended); });
  return came;
}

absl::Status Tape::Backward(const std::vector<Buffer>& roots,
                            const std::vector<Gradient>& gradients, const RunOptions& options) {
  if (roots.size() != gradients.size()) {
    return InvalidArgument("Backward needs one gradient for each root, but has ", gradients.size(),
                           " for ", roots.size());
  }
  WEFT_ASSIGN_OR_RETURN(const Promise<> turn, AwaitTurn(options));
  std::vector<StepOutput> origins;
  std::unique_lock lock(mutex_);
  WEFT_RETURN_IF_ERROR(CheckWhole());
  for (const Buffer& root : roots) {
    const std::optional<StepOutput> origin = Find(root);
    if (!origin) {
      return InvalidArgument("root ", origins.size(),
                             " is not an output of a step that this context recorded; run a "
                             "trainable Session while the context is current");
    }
    origins.push_back(*origin);
  }
  BackwardPass pass(contents_.steps);
  std::shared_ptr<ContextLease> lease = contents_.lease;
  lock.unlock();

  for (size_t i = 0; i < roots.size(); ++i) {
    WEFT_RETURN_IF_ERROR(pass.AddRoot(roots[i], origins[i], gradients[i]));
  }
  if (pass.deployment() == nullptr) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(pass.Prepare());
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch,
                        Dispatch::Begin(*pass.deployment(), "the backward pass", options));
  pass.Start(dispatch, *lease);
  lease.reset();
  absl::Status status = dispatch.Seal().Await();

  lock.lock();
  failure_ = status;
  if (contents_.lease != nullptr) pass.MarkReached(contents_.reached);
  lock.unlock();
  return status;
}

absl::StatusOr<NamedBuffers> Tape::Gradients(SessionPrograms& session) {
  WEFT_RETURN_IF_ERROR(session.placed().deployment->cluster()->origin().Check());
  WEFT_ASSIGN_OR_RETURN(Promise<> turn, AwaitTurn({}));
  std::unique_lock lock(mutex_);
  WEFT_RETURN_IF_ERROR(CheckWhole());
  const auto entry = contents_.reached.find(&session);
  const Mask reached = entry == contents_.reached.end() ? Mask() : entry->second;
  const std::shared_ptr<ContextLease> lease = contents_.lease;
  lock.unlock();
  if (std::ranges::count(reached, true) == 0) return NamedBuffers();

  WEFT_ASSIGN_OR_RETURN(const ProgramPtr reads, session.GradientReads(reached));
  const std::shared_ptr<Deployment>& deployment = session.placed().deployment;
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch, Dispatch::Begin(*deployment, "reading gradients", {}));
  dispatch.result().OnReady(std::move(turn));
  return lease->Run(dispatch, deployment, *reads, /*replica=*/0, {}, {}, PassRole::kNeither);
}

void Tape::Release() {
  if (origin_.is_inherited()) return;
  Contents released;  // Destroying it sends messages, which must wait until the lock is let go.
  std::lock_guard lock(mutex_);
  std::swap(released, contents_);
}

}  // namespace weft::internal
