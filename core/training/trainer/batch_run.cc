#include "core/training/trainer/batch_run.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/kernels/training/ops.h"
#include "core/training/trainer/pipeline_order.h"

namespace weft::internal {
namespace {

using Role = ContextLease::Role;

// How many micro-batches the client stays ahead of the loss. It is enough that no worker waits for
// a request, and keeps requests and feeds from piling up on the workers.
constexpr int kMicroBatchesAhead = 2;

}  // namespace

BatchRun::~BatchRun() { stop_.Cancel(); }

absl::StatusOr<Evaluation> BatchRun::Run(std::string description, const RunOptions& options,
                                         const LoadedProgram* epilogue,
                                         std::vector<Tensor>* results) {
  const Cancellation callers = options.cancellation.value_or(Cancellation());
  const auto link = callers.OnCancel([stop = stop_](const absl::Status& why) { stop.Cancel(why); });
  const absl::Cleanup unlink = [&] { callers.Forget(link); };
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch,
                        Dispatch::Begin(*deployment_, std::move(description),
                                        {.cancellation = stop_, .timeout = options.timeout}));
  const absl::Status sent = SendPasses(dispatch);
  if (!sent.ok()) stop_.Cancel(sent);

  std::vector<Future<Tensor>> fetches;
  for (int stage = 0; sent.ok() && epilogue != nullptr && stage < deployment_->stages(); ++stage) {
    const NamedBuffers outputs = Send(dispatch, *epilogue, deployment_->WorkerOf(0, stage), {},
                                      Role::kNeither, static_cast<int>(batch_.parts.size()));
    for (const std::string& name : epilogue->stages[stage].outputs) {
      fetches.push_back(dispatch.Fetch(outputs.at(name)));
    }
  }
  WEFT_RETURN_IF_ERROR(dispatch.Seal().Await());
  for (const Future<Tensor>& fetch : fetches) {
    WEFT_ASSIGN_OR_RETURN(results->emplace_back(), fetch.Await());
  }
  return AddUp();
}

absl::Status BatchRun::SendPasses(Dispatch& dispatch) {
  const auto micro_batches = static_cast<int>(batch_.parts.size());
  latest_runs_.resize(deployment_->cluster()->size());
  totals_.resize(micro_batches);
  for (const Turn& turn : OneForwardOneBackward(passes_.leads, micro_batches)) {
    if (!turn.is_backward) {
      SendForward(dispatch, turn.stage, turn.micro_batch);
      continue;
    }
    if (context_ != nullptr) SendBackward(dispatch, turn.stage, turn.micro_batch);
    if (turn.stage > 0 || turn.micro_batch < kMicroBatchesAhead) continue;
    for (const Totals& totals : totals_[turn.micro_batch - kMicroBatchesAhead]) {
      WEFT_RETURN_IF_ERROR(totals.tensor.Await().status());
    }
  }
  return absl::OkStatus();
}

void BatchRun::SendForward(Dispatch& dispatch, int stage, int micro_batch) {
  for (int replica = 0; const BatchPart& part : batch_.parts[micro_batch]) {
    Feeds feeds = part.feeds;
    if (part.labels) feeds.emplace(passes_.labels_input, part.labels);
    feeds.emplace(passes_.scale_input, Tensor::Scalar(static_cast<float>(part.weight)));
    const int worker = deployment_->WorkerOf(replica++, stage);
    for (const auto& [name, buffer] :
         Send(dispatch, *passes_.forward, worker, feeds, Role::kForward, micro_batch)) {
      totals_[micro_batch].push_back({dispatch.Fetch(buffer), part.weight});
    }
  }
}

void BatchRun::SendBackward(Dispatch& dispatch, int stage, int micro_batch) {
  const bool is_last = micro_batch + 1 == std::ssize(batch_.parts);
  for (int replica = 0; replica < deployment_->replicas(); ++replica) {
    Send(dispatch, is_last ? *passes_.last_backward : *passes_.backward,
         deployment_->WorkerOf(replica, stage), {}, Role::kBackward, micro_batch);
  }
}

NamedBuffers BatchRun::Send(Dispatch& dispatch, const LoadedProgram& program, int worker,
                            const Feeds& feeds, Role role, int micro_batch) {
  if (program.stages[worker % deployment_->stages()].is_empty) return {};
  RunSpec spec{.lane = static_cast<uint32_t>((2 * micro_batch) + (role == Role::kBackward ? 1 : 0)),
               .name = deployment_->epoch()->NewName()};
  if (const uint64_t latest = std::exchange(latest_runs_[worker], spec.name)) spec.after = {latest};
  if (context_ != nullptr) context_->Attach(spec, deployment_, worker, role, micro_batch);
  return dispatch.RunStage(program, worker, feeds, spec);
}

absl::StatusOr<Evaluation> BatchRun::AddUp() const {
  Evaluation sum{.count = batch_.count};
  for (const std::vector<Totals>& of_replicas : totals_) {
    for (const Totals& totals : of_replicas) {
      WEFT_ASSIGN_OR_RETURN(const Tensor tensor, totals.tensor.Await());
      if (tensor.dtype() != DType::kFloat64 || tensor.size() != kernels::kLossTotals) {
        return absl::InternalError("a worker sent a malformed loss");
      }
      if (totals.weight == 0) continue;
      sum.loss += totals.weight * tensor.data<double>()[kernels::kLossSum];
      sum.correct += static_cast<int64_t>(tensor.data<double>()[kernels::kCorrectLabels]);
    }
  }
  return sum;
}

}  // namespace weft::internal
