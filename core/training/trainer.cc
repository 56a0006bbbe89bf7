#include "core/training/trainer.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/graph/collective_ops.h"
#include "core/session/model_state.h"
#include "core/training/call_lock.h"
#include "core/training/export.h"
#include "core/training/trainer/batch_run.h"
#include "core/training/trainer/weights.h"

namespace weft {
namespace {

using internal::CallLock;
using internal::KeptTensor;
using internal::NamedTensors;
using internal::ProgramPtr;
using internal::Writer;
namespace state_op = internal::state_op;

// More leave the stages idle for less of a step, but make smaller products.
constexpr int kMicroBatchesPerStage = 2;
// What PyTorch adds to the norm when it clips.
constexpr double kNormEpsilon = 1e-6;
// What an update gets beyond its step's timeout. Stopping it loses all since the last checkpoint,
// which is worth it only if a worker is stuck.
constexpr absl::Duration kUpdateGrace = absl::Minutes(1);

absl::Status CheckOptions(const Model& model, const TrainerOptions& options) {
  WEFT_RETURN_IF_ERROR(internal::CheckOptimizer(options.optimizer));
  if (options.loss > Loss::kModel) return InvalidArgument("there is no such loss");
  if (!(options.max_gradient_norm >= 0)) {
    return InvalidArgument("max_gradient_norm is ", options.max_gradient_norm,
                           ", but must be positive, or 0 for no clipping");
  }
  if (options.micro_batches < 0) {
    return InvalidArgument("micro_batches is ", options.micro_batches,
                           ", but must be positive, or 0 for the default");
  }
  for (const Node& node : internal::ModelState::Of(model).graph.nodes) {
    if (!IsCollective(node)) continue;
    return InvalidArgument(node.Describe(),
                           " is a collective, which a model that trains may not have");
  }
  return internal::CheckSharedNames("input", options.shared_inputs, model.inputs());
}

absl::StatusOr<int> ChooseMicroBatches(const Model& model, const TrainerOptions& options,
                                       int stages) {
  const absl::Status splittable = internal::CheckSplittable(model, options.shared_inputs);
  if (options.session.replicas > 1 || options.micro_batches > 1) WEFT_RETURN_IF_ERROR(splittable);
  if (options.micro_batches > 0) return options.micro_batches;
  return stages > 1 && splittable.ok() ? kMicroBatchesPerStage * stages : 1;
}

// A program with an output on each stage that has sums: the square of their norm.
absl::StatusOr<ProgramPtr> LoadMeasure(internal::Deployment& deployment,
                                       std::span<const KeptTensor> sums) {
  return internal::LoadWritten(deployment, [&](Writer& writer, int stage) {
    writer.SetScope("norm");
    std::vector<ValueId> values;
    for (const KeptTensor& sum : sums) {
      if (sum.stage == stage) values.push_back(writer.Get(state_op::kReadSum, sum));
    }
    if (values.empty()) return;
    const bool on_device = internal::StageUsesDevice(deployment, stage);
    writer.Output("squares", internal::WriteSumOfSquares(writer, on_device, std::move(values)));
  });
}

// A program whose outputs are the sums, under the names of their parameters.
absl::StatusOr<ProgramPtr> LoadCollect(internal::Deployment& deployment,
                                       std::span<const KeptTensor> sums) {
  return internal::LoadWritten(deployment, [&](Writer& writer, int stage) {
    for (const KeptTensor& sum : sums) {
      if (sum.stage == stage) writer.Output(sum.key.name, writer.Get(state_op::kTakeSum, sum));
    }
  });
}

absl::StatusOr<double> NormOf(std::span<const Tensor> squares) {
  double total = 0;
  for (const Tensor& part : squares) {
    if (part.dtype() != DType::kFloat64 || part.size() != 1) {
      return absl::InternalError("a worker sent a malformed norm");
    }
    total += *part.data<double>();
  }
  return std::sqrt(total);
}

absl::Status NotFinite(int64_t step, std::string_view what, double value) {
  return absl::OutOfRangeError(absl::StrCat("step ", step, ": ", what, " is not finite (", value,
                                            "), so nothing was changed; look for NaN or infinity "
                                            "in the batch, or lower the learning rate"));
}

}  // namespace

struct Trainer::State {
  // Notes that `what` has failed after some workers may have made it, and returns the error.
  absl::Status Tear(std::string_view what, const absl::Status& cause) {
    const bool has_workers = placed->deployment->epoch()->group().status().ok();
    torn = absl::FailedPreconditionError(
        absl::StrCat(what, " was interrupted, ",
                     has_workers ? "so the workers may hold parts of different steps; "
                                 : "and this Trainer has lost its workers; make a new one and ",
                     "load a checkpoint to go on. The cause: ", cause.message()));
    return {cause.code(), torn.message()};
  }

  absl::StatusOr<internal::Batch> Cut(const NamedTensors& feeds, const Tensor& labels) const {
    WEFT_RETURN_IF_ERROR(torn);
    return internal::CutBatch(placed->model, options, feeds, labels);
  }

  // The parameters' names, and a Buffer for each.
  absl::StatusOr<std::pair<std::vector<std::string>, std::vector<Buffer>>> ReadParameters() const {
    WEFT_RETURN_IF_ERROR(torn);
    WEFT_ASSIGN_OR_RETURN(const std::vector<Buffer> all, weights.Read());
    std::vector<std::string> names;
    std::vector<Buffer> buffers;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!weights.entries()[i].slot.empty()) continue;
      names.push_back(weights.entries()[i].parameter);
      buffers.push_back(all[i]);
    }
    return std::pair(std::move(names), std::move(buffers));
  }

  const Cluster cluster;
  const TrainerOptions options;  // With the number of micro-batches filled in.
  const std::shared_ptr<const internal::PlacedModel> placed;
  const internal::Passes passes;
  const internal::Weights weights;
  const ProgramPtr measure;
  const ProgramPtr collect;

  // These change only under the lock, which a call holds from its start to its end.
  std::atomic<double> learning_rate;
  std::atomic<int64_t> steps = 0;
  absl::Status torn;
  internal::CallMutex mutex{"the Trainer"};
};

absl::StatusOr<Trainer> Trainer::Create(const Model& model, const Cluster& cluster,
                                        const TrainerOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckOptions(model, options));
  WEFT_ASSIGN_OR_RETURN(
      const auto deployment,
      internal::Deployment::Create(cluster, options.session, internal::Replication::kLockstep));
  TrainerOptions settled = options;
  WEFT_ASSIGN_OR_RETURN(settled.micro_batches,
                        ChooseMicroBatches(model, options, deployment->stages()));
  WEFT_ASSIGN_OR_RETURN(auto placed,
                        internal::PlacedModel::Load(model, deployment, options.parameters));
  WEFT_ASSIGN_OR_RETURN(auto passes, internal::Passes::Load(*placed, settled));
  WEFT_ASSIGN_OR_RETURN(auto weights,
                        internal::Weights::Load(placed, options.optimizer, passes.sums));
  WEFT_ASSIGN_OR_RETURN(ProgramPtr measure, LoadMeasure(*deployment, passes.sums));
  WEFT_ASSIGN_OR_RETURN(ProgramPtr collect, LoadCollect(*deployment, passes.sums));
  const double lr = std::visit([](const auto& kind) { return kind.lr; }, options.optimizer);
  return Trainer(internal::MakeForkSafe<State>(cluster, std::move(settled), std::move(placed),
                                               std::move(passes), std::move(weights),
                                               std::move(measure), std::move(collect), lr));
}

absl::StatusOr<Trainer> Trainer::Create(const Model& model, const TrainerOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Cluster cluster,
                        Cluster::InProcess(1, {.kernels = internal::ModelState::Of(model).kernels,
                                               .device = options.session.device}));
  return Create(model, cluster, options);
}

const Model& Trainer::model() const { return state_->placed->model; }

const Plan& Trainer::plan() const { return state_->placed->plan; }

const ParameterReport& Trainer::parameter_report() const { return state_->placed->report; }

Cluster Trainer::cluster() const { return state_->cluster; }

// The update is a second round trip, so that no worker starts it unless the passes have succeeded
// on all. Until then the gradients are only in the context, which an early return releases.
absl::StatusOr<double> Trainer::Step(const NamedTensors& feeds, const Tensor& labels,
                                     const RunOptions& options) const {
  State& state = *state_;
  const CallLock lock(state.mutex, options);
  WEFT_RETURN_IF_ERROR(lock.status());
  WEFT_ASSIGN_OR_RETURN(const internal::Batch batch, state.Cut(feeds, labels));
  if (batch.count == 0) return 0.0;

  const int64_t step = state.steps + 1;
  // A worker that drains stays for the update.
  const internal::Epoch::Hold whole_step(state.placed->deployment->epoch().get());
  internal::ContextLease context;
  std::vector<Tensor> squares;
  WEFT_ASSIGN_OR_RETURN(
      const Evaluation result,
      internal::BatchRun(state.placed->deployment, state.passes, batch, &context)
          .Run(absl::StrCat("step ", step), options, state.measure.get(), &squares));
  if (!std::isfinite(result.loss)) return NotFinite(step, "the loss", result.loss);
  WEFT_ASSIGN_OR_RETURN(const double norm, NormOf(squares));
  if (!std::isfinite(norm)) return NotFinite(step, "the norm of the gradients", norm);

  // This may wait behind other sessions' steps. If it fails, no worker has changed anything.
  const std::string what = absl::StrCat("the update of step ", step);
  const absl::Duration timeout = options.timeout + kUpdateGrace;
  WEFT_ASSIGN_OR_RETURN(internal::Dispatch dispatch,
                        internal::Dispatch::Begin(*state.placed->deployment, what,
                                                  {.timeout = timeout}, /*is_sequel=*/true));
  const double limit = state.options.max_gradient_norm;
  const absl::Status updated =
      state.weights.Update(std::move(dispatch), context,
                           {.step = step,
                            .learning_rate = state.learning_rate,
                            .clip = limit > 0 ? std::min(1.0, limit / (norm + kNormEpsilon)) : 1},
                           timeout);
  if (!updated.ok()) return state.Tear(what, updated);
  state.steps = step;
  return result.loss;
}

absl::StatusOr<Evaluation> Trainer::Evaluate(const NamedTensors& feeds, const Tensor& labels,
                                             const RunOptions& options) const {
  State& state = *state_;
  const CallLock lock(state.mutex, options);
  WEFT_RETURN_IF_ERROR(lock.status());
  WEFT_ASSIGN_OR_RETURN(const internal::Batch batch, state.Cut(feeds, labels));
  return internal::BatchRun(state.placed->deployment, state.passes, batch, /*context=*/nullptr)
      .Run("the evaluation", options);
}

absl::StatusOr<NamedTensors> Trainer::Gradients(const NamedTensors& feeds, const Tensor& labels,
                                                const RunOptions& options) const {
  State& state = *state_;
  const CallLock lock(state.mutex, options);
  WEFT_RETURN_IF_ERROR(lock.status());
  WEFT_ASSIGN_OR_RETURN(const internal::Batch batch, state.Cut(feeds, labels));
  internal::ContextLease context;
  std::vector<Tensor> sums;
  WEFT_RETURN_IF_ERROR(internal::BatchRun(state.placed->deployment, state.passes, batch, &context)
                           .Run("the gradients' pass", options, state.collect.get(), &sums)
                           .status());
  NamedTensors gradients;
  for (auto sum = sums.begin(); const auto& stage : state.collect->stages) {
    for (const std::string& name : stage.outputs) gradients.emplace(name, *sum++);
  }
  return gradients;
}

int64_t Trainer::steps() const { return state_->steps; }

double Trainer::learning_rate() const { return state_->learning_rate; }

absl::Status Trainer::SetLearningRate(double lr) const {
  WEFT_RETURN_IF_ERROR(internal::CheckLearningRate(lr));
  const CallLock lock(state_->mutex);
  WEFT_RETURN_IF_ERROR(lock.status());
  state_->learning_rate = lr;
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> Trainer::Parameters() const {
  const CallLock lock(state_->mutex);
  WEFT_RETURN_IF_ERROR(lock.status());
  WEFT_ASSIGN_OR_RETURN(const auto read, state_->ReadParameters());
  const auto& [names, buffers] = read;
  NamedTensors parameters;
  for (size_t i = 0; i < names.size(); ++i) {
    WEFT_ASSIGN_OR_RETURN(parameters[names[i]], buffers[i].TransferFromServer());
  }
  return parameters;
}

absl::Status Trainer::Export(const std::string& path) const {
  const CallLock lock(state_->mutex);
  WEFT_RETURN_IF_ERROR(lock.status());
  WEFT_ASSIGN_OR_RETURN(const auto read, state_->ReadParameters());
  return internal::ExportModel(model(), path, read.first,
                               [&](size_t i) { return read.second[i].TransferFromServer(); });
}

absl::Status Trainer::SaveCheckpoint(const std::string& directory,
                                     const DataPosition& position) const {
  State& state = *state_;
  const CallLock lock(state.mutex);
  WEFT_RETURN_IF_ERROR(lock.status());
  WEFT_RETURN_IF_ERROR(state.torn);
  WEFT_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers, state.weights.Read());
  return internal::WriteCheckpoint(
      directory,
      {internal::NameOf(state.options.optimizer), state.steps, state.learning_rate, position},
      state.weights.entries(), [&](size_t i) { return buffers[i].TransferFromServer(); });
}

absl::StatusOr<DataPosition> Trainer::LoadCheckpoint(const std::string& directory) const {
  State& state = *state_;
  const CallLock lock(state.mutex);
  WEFT_RETURN_IF_ERROR(lock.status());
  bool has_begun = false;
  absl::StatusOr<internal::CheckpointState> saved =
      internal::ReadCheckpoint(directory, internal::NameOf(state.options.optimizer),
                               state.weights.entries(), [&](size_t entry, const Tensor& tensor) {
                                 has_begun = true;
                                 return state.weights.Assign(entry, tensor);
                               });
  if (!saved.ok() && !has_begun) return saved.status();
  const absl::Status restored = saved.ok() ? state.weights.ShareTied() : saved.status();
  if (!restored.ok()) return state.Tear("loading a checkpoint", restored);
  state.torn = absl::OkStatus();
  state.steps = saved->steps;
  state.learning_rate = saved->learning_rate;
  return std::move(saved->position);
}

}  // namespace weft
