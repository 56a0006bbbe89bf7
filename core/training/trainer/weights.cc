#include "core/training/trainer/weights.h"

#include <map>
#include <utility>

#include "core/base/status.h"
#include "core/training/trainer/passes.h"

namespace weft::internal {
namespace {

constexpr char kCoefficients[] = "coefficients";

// What a program calls an entry that is its input or output.
std::string PortOf(size_t entry) { return absl::StrCat("entry ", entry); }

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
  WEFT_RETURN_IF_ERROR(weights.Change(std::move(dispatch), *zeros, {}, /*shares=*/false));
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

absl::Status Weights::Change(Dispatch dispatch, const LoadedProgram& program, const Feeds& feeds,
                             bool shares, ContextLease* context) const {
  for (int worker = 0; worker < deployment().cluster()->size(); ++worker) {
    const int stage = worker % deployment().stages();
    RunSpec share{.lane = 1};
    if (!program.stages[stage].is_empty) {
      RunSpec change{.name = deployment().epoch()->NewName()};
      if (context != nullptr) {
        context->Attach(change, placed_->deployment, worker, ContextLease::Role::kNeither);
      }
      dispatch.RunStage(program, worker, feeds, change);
      share.after = {change.name};
    }
    if (shares && !share_->stages[stage].is_empty) dispatch.RunStage(*share_, worker, {}, share);
  }
  // Not Await, which Ctrl-C ends: the caller must learn whether the change is whole.
  const Future<> changed = dispatch.Seal();
  changed.WaitFor(absl::InfiniteDuration());
  return changed.Await();
}

absl::Status Weights::Update(Dispatch dispatch, ContextLease& context,
                             const UpdateSettings& settings) const {
  const Feeds feeds = {{kCoefficients, CoefficientsOf(optimizer_, settings)}};
  return Change(std::move(dispatch), *update_, feeds, /*shares=*/true, &context);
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
  return Change(std::move(dispatch), *program, {{PortOf(entry), tensor}}, /*shares=*/false);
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
