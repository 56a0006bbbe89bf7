#include "core/training/trainer/weights.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "core/base/status.h"
#include "core/training/trainer/passes.h"

namespace weft::internal {
namespace {

constexpr char kCoefficients[] = "coefficients";

// What a program calls an entry that is its input or output.
std::string PortOf(size_t entry) { return absl::StrCat("entry ", entry); }

// A pair that has lost one transport may find the next one broken too.
constexpr int kMostTriesToShare = 8;

// Not Await, which Ctrl-C ends: the caller must learn whether the change is whole.
absl::Status AwaitWhole(const Future<>& change) {
  change.WaitFor(absl::InfiniteDuration());
  return change.Await();
}

// Ctrl-C ends a wait for a place among the steps in flight, but by now the update is under way.
absl::StatusOr<Dispatch> BeginSharing(const Deployment& deployment, absl::Duration timeout) {
  const auto start = std::chrono::steady_clock::now();
  absl::Duration left = timeout;
  while (true) {
    absl::StatusOr<Dispatch> dispatch = Dispatch::Begin(deployment, "sharing tied parameters",
                                                        {.timeout = left}, /*is_sequel=*/true);
    if (!absl::IsCancelled(dispatch.status()) || !deployment.epoch()->group().status().ok()) {
      return dispatch;
    }
    left = timeout - absl::FromChrono(std::chrono::steady_clock::now() - start);
  }
}

}  // namespace

bool StageUsesDevice(const Deployment& deployment, int stage) {
  for (int replica = 0; replica < deployment.replicas(); ++replica) {
    if (deployment.UsesDevice(deployment.WorkerOf(replica, stage))) return true;
  }
  return false;
}

Weights::Weights(std::shared_ptr<const PlacedModel> placed, const Optimizer& optimizer)
    : placed_(std::move(placed)), optimizer_(optimizer) {
  std::vector<std::pair<std::string, uint64_t>> scopes = {{"", placed_->scope}};
  for (std::string& slot : SlotsOf(optimizer)) {
    scopes.emplace_back(std::move(slot), deployment().epoch()->NewName());
  }
  for (const PlacedModel::Variable* parameter : placed_->parameters()) {
    for (const auto& [slot, scope] : scopes) {
      KeptTensor& kept = tensors_.emplace_back(KeptAs(*placed_, *parameter));
      kept.key.scope = scope;
      entries_.push_back({parameter->name, slot, kept.shape});
    }
  }
}

absl::StatusOr<Weights> Weights::Load(std::shared_ptr<const PlacedModel> placed,
                                      const Optimizer& optimizer,
                                      std::span<const KeptTensor> sums) {
  Weights weights(std::move(placed), optimizer);
  Deployment& deployment = weights.deployment();
  const std::vector<KeptTensor>& tensors = weights.tensors_;
  const auto update = [&](Writer& writer, int stage) { weights.WriteUpdates(writer, stage, sums); };
  const auto read = [&](Writer& writer, size_t entry) {
    writer.Output(PortOf(entry), writer.Get(state_op::kRead, tensors[entry]));
  };
  const auto zero = [&](Writer& writer, size_t entry) {
    if (weights.entries_[entry].slot.empty()) return;
    writer.Put(state_op::kAssign, tensors[entry],
               writer.Op("ConstantOfShape", {writer.Ints(tensors[entry].shape)}));
  };
  WEFT_ASSIGN_OR_RETURN(weights.update_, LoadWritten(deployment, update));
  WEFT_ASSIGN_OR_RETURN(weights.share_, deployment.Load(weights.placed_->ShareParameters()));
  WEFT_ASSIGN_OR_RETURN(weights.read_, weights.LoadForEach(read));
  if (SlotsOf(optimizer).empty()) return weights;
  WEFT_ASSIGN_OR_RETURN(const ProgramPtr zeros, weights.LoadForEach(zero));
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch,
                        Dispatch::Begin(deployment, "making the optimizer's state", {}));
  WEFT_RETURN_IF_ERROR(AwaitWhole(weights.Change(std::move(dispatch), *zeros, {})));
  return weights;
}

// As in PyTorch, a parameter that no gradient reaches is left alone, weight decay and all.
void Weights::WriteUpdates(Writer& writer, int stage, std::span<const KeptTensor> sums) const {
  std::multimap<std::string_view, const KeptTensor*> by_parameter;
  for (const KeptTensor& kept : tensors_) by_parameter.emplace(kept.key.name, &kept);
  ValueId coefficients = kNoValue;
  for (const KeptTensor& sum : sums) {
    if (sum.stage != stage) continue;
    if (coefficients == kNoValue) {
      coefficients = writer.Input({kCoefficients, DType::kFloat32, std::vector<Dim>(1)});
    }
    writer.SetScope(absl::StrCat(sum.key.name, "/update"));
    const ValueId gradient = writer.Get(state_op::kTakeSum, sum);
    const auto [first, last] = by_parameter.equal_range(sum.key.name);
    std::vector<ValueId> values;
    for (auto kept = first; kept != last; ++kept) {
      values.push_back(writer.Get(state_op::kTake, *kept->second));
    }
    values = WriteUpdate(writer, optimizer_, StageUsesDevice(deployment(), stage), coefficients,
                         gradient, values);
    for (auto kept = first; const ValueId value : values) {
      writer.Put(state_op::kAssign, *(kept++)->second, value);
    }
  }
}

absl::StatusOr<ProgramPtr> Weights::LoadForEach(
    absl::FunctionRef<void(Writer&, size_t entry)> write) const {
  return LoadWritten(deployment(), [&](Writer& writer, int stage) {
    for (size_t entry = 0; entry < tensors_.size(); ++entry) {
      if (tensors_[entry].stage != stage) continue;
      writer.SetScope(tensors_[entry].key.name);
      write(writer, entry);
    }
  });
}

Future<> Weights::Change(Dispatch dispatch, const LoadedProgram& program, const Feeds& feeds,
                         uint64_t name, ContextLease* context) const {
  for (int worker = 0; worker < deployment().cluster()->size(); ++worker) {
    if (program.stages[worker % deployment().stages()].is_empty) continue;
    RunSpec change{.name = name};
    if (context != nullptr) {
      context->Attach(change, placed_->deployment, worker, ContextLease::Role::kNeither);
    }
    dispatch.RunStage(program, worker, feeds, change);
  }
  return dispatch.Seal();
}

absl::Status Weights::ShareAfter(const Future<>& update, uint64_t& name,
                                 absl::Duration timeout) const {
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch, BeginSharing(deployment(), timeout));
  dispatch.DependOn(update);
  const RunSpec share{.name = deployment().epoch()->NewName(), .after = {name}};
  name = share.name;
  for (int replica = 0; replica < deployment().replicas(); ++replica) {
    dispatch.Run(*share_, replica, {}, share);
  }
  return AwaitWhole(dispatch.Seal());
}

// An update moves no tensor that a broken transport could lose, but sharing does. So that has a
// Dispatch of its own, whose failure does not stop the update half way, and which can be repeated.
absl::Status Weights::Update(Dispatch dispatch, ContextLease& context,
                             const UpdateSettings& settings, absl::Duration timeout) const {
  const Feeds feeds = {{kCoefficients, CoefficientsOf(optimizer_, settings)}};
  uint64_t name = deployment().epoch()->NewName();
  const Future<> update = Change(std::move(dispatch), *update_, feeds, name, &context);
  if (std::ranges::all_of(share_->stages, &LoadedProgram::Signature::is_empty)) {
    return AwaitWhole(update);
  }
  for (int tries = 1;; ++tries) {
    absl::Status shared = ShareAfter(update, name, timeout);
    WEFT_RETURN_IF_ERROR(AwaitWhole(update));
    if (shared.ok() || absl::IsDeadlineExceeded(shared) || tries == kMostTriesToShare) {
      return shared;
    }
  }
}

absl::StatusOr<std::vector<Buffer>> Weights::Read() const {
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch,
                        Dispatch::Begin(deployment(), "reading the parameters", {}));
  const NamedBuffers outputs = dispatch.Run(*read_, /*replica=*/0, {});
  WEFT_RETURN_IF_ERROR(dispatch.Seal().Await());
  std::vector<Buffer> buffers;
  buffers.reserve(entries_.size());
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    buffers.push_back(outputs.at(PortOf(entry)));
  }
  return buffers;
}

// A program for each, since a run needs all its inputs at once.
absl::Status Weights::Assign(size_t entry, const Tensor& tensor) const {
  const KeptTensor& kept = tensors_[entry];
  const auto assign = [&](Writer& writer, int stage) {
    if (stage != kept.stage) return;
    writer.Put(state_op::kAssign, kept, writer.Input({PortOf(entry), DType::kFloat32}));
  };
  WEFT_ASSIGN_OR_RETURN(const ProgramPtr program, LoadWritten(deployment(), assign));
  WEFT_ASSIGN_OR_RETURN(
      Dispatch dispatch,
      Dispatch::Begin(deployment(), absl::StrCat("restoring \"", kept.key.name, "\""), {}));
  return AwaitWhole(Change(std::move(dispatch), *program, {{PortOf(entry), tensor}}));
}

absl::Status Weights::ShareTied() const {
  WEFT_ASSIGN_OR_RETURN(Dispatch dispatch,
                        Dispatch::Begin(deployment(), "sharing tied parameters", {}));
  for (int replica = 0; replica < deployment().replicas(); ++replica) {
    dispatch.Run(*share_, replica, {});
  }
  return dispatch.Seal().Await();
}

}  // namespace weft::internal
