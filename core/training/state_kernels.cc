#include "core/training/state_kernels.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/executor/evaluate.h"
#include "core/executor/state_ops.h"
#include "core/executor/step_state.h"
#include "core/session/server/device_work.h"
#include "core/training/state_nodes.h"

namespace weft::internal {
namespace {

// What one node names.
struct Target {
  const WorkerResources* resources = nullptr;
  std::string name;
  std::string key;                     // With its scope.
  std::shared_ptr<Variable> variable;  // If the operator is a variable's.
};

// What a node does if it has an output, and if it has none.
using Source = absl::StatusOr<Tensor> (*)(const Target& target, KernelContext& context);
using Sink = absl::Status (*)(const Target& target, KernelContext& context);

const StepContext* ContextOf(const KernelContext& context) {
  return static_cast<const StepContext*>(context.internal_step().service_state);
}

absl::StatusOr<TensorTable*> SumsOf(const KernelContext& context) {
  const StepContext* step = ContextOf(context);
  if (step == nullptr) return absl::FailedPreconditionError("the step is in no autograd context");
  return &step->context->sums();
}

absl::StatusOr<Tensor> Require(Tensor tensor, std::string_view problem) {
  if (!tensor) return absl::FailedPreconditionError(problem);
  return tensor;
}

// What outlives its step must not keep a peer's memory pinned.
absl::StatusOr<Tensor> Keepable(const KernelContext& context) {
  const Tensor& input = context.input(0);
  if (input.storage()->access() != Storage::Access::kAdopted) return input;
  return input.Clone(context.allocator());
}

// Variables.

constexpr std::string_view kNoVariable =
    "the variable has no value, because an update of it is under way or was stopped";

absl::Status Nothing(const Target&, KernelContext&) { return absl::OkStatus(); }

absl::StatusOr<Tensor> ReadVariable(const Target& target, KernelContext&) {
  return Require(target.variable->Read(), kNoVariable);
}

absl::StatusOr<Tensor> TakeVariable(const Target& target, KernelContext&) {
  return Require(target.variable->Exchange(Tensor()), kNoVariable);
}

absl::Status AssignVariable(const Target& target, KernelContext& context) {
  // The memory that a variable was loaded into counts against the limit for good, so it is reused.
  if (target.variable->Overwrite(context.input(0))) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(Tensor value, Keepable(context));
  target.variable->Exchange(std::move(value));
  return absl::OkStatus();
}

absl::Status Define(const Target& target, KernelSetup& setup, bool is_frozen) {
  WEFT_ASSIGN_OR_RETURN(Tensor value, setup.TakeConstant(0));
  if (!value) return InvalidArgument("its input is not a constant");
  if (!is_frozen && value.storage()->access() != Storage::Access::kWritable) {
    WEFT_ASSIGN_OR_RETURN(value, value.Clone());
  }
  target.variable->Exchange(std::move(value));
  return absl::OkStatus();
}

// Saved tensors.

absl::Status Save(const Target& target, KernelContext& context) {
  const StepContext* step = ContextOf(context);
  if (step == nullptr || step->saved == nullptr) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const Tensor value, Keepable(context));
  if (step->saved->PutOrTake(target.key, value)) return InvalidArgument("it was saved twice");
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Restore(const Target& target, KernelContext& context) {
  const StepContext* step = ContextOf(context);
  if (step == nullptr || step->saved == nullptr) {
    return absl::FailedPreconditionError("the step is in no pass");
  }
  return Require(step->saved->Take(target.key), "the forward pass did not save it");
}

// Sums.

absl::StatusOr<Tensor> Add(const Target& target, Tensor sum, const Tensor& term,
                           Allocator& allocator) {
  if (sum.dtype() != DType::kFloat32 || term.dtype() != sum.dtype() ||
      term.shape() != sum.shape() || term.device() != sum.device()) {
    return InvalidArgument("a gradient of ", term.type_string(), " cannot be added to one of ",
                           sum.type_string());
  }
  if (sum.device() != nullptr) {
    const Node add{.name = target.name, .op = "Add", .opset = 14, .outputs = {0}};
    WEFT_ASSIGN_OR_RETURN(
        std::vector<Tensor> outputs,
        EvaluateNode(target.resources->device_kernels, add, std::array{sum, term}));
    return std::move(outputs[0]);
  }
  absl::StatusOr<Tensor> total =
      IsOverwritable(sum) ? sum : Tensor::Allocate(sum.dtype(), sum.shape(), allocator);
  if (!total.ok()) return total;
  const auto* a = sum.data<float>();
  const auto* b = term.data<float>();
  auto* out = total->mutable_data<float>();
  ParallelFor(0, sum.size(), /*grain=*/1 << 16, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = a[i] + b[i];
  });
  return total;
}

absl::Status Accumulate(const Target& target, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(TensorTable* const sums, SumsOf(context));
  // The sum is out of the table while it grows, so no lock is held for that.
  Tensor first = sums->Take(target.key);
  WEFT_ASSIGN_OR_RETURN(Tensor sum,
                        first ? Add(target, std::move(first), context.input(0), context.allocator())
                              : Keepable(context));
  while (Tensor other = sums->PutOrTake(target.key, sum)) {  // Another step came between.
    WEFT_ASSIGN_OR_RETURN(sum, Add(target, std::move(other), sum, context.allocator()));
  }
  return absl::OkStatus();
}

constexpr std::string_view kNoSum = "the context holds no such gradient";

absl::StatusOr<Tensor> ReadSum(const Target& target, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const TensorTable* sums, SumsOf(context));
  return Require(sums->Find(target.key), kNoSum);
}

absl::StatusOr<Tensor> TakeSum(const Target& target, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(TensorTable* const sums, SumsOf(context));
  return Require(sums->Take(target.key), kNoSum);
}

absl::StatusOr<Tensor> FinishSum(const Target& target, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(TensorTable* const sums, SumsOf(context));
  Tensor sum = sums->Take(target.key);
  if (!sum) return context.input(0);
  return Add(target, std::move(sum), context.input(0), context.allocator());
}

absl::Status CheckGradient(const Target& target, KernelContext& context) {
  const Tensor& gradient = context.input(0);
  const Tensor& sizes = context.input(1);
  if (sizes.dtype() != DType::kInt64 || sizes.device() != nullptr) {
    return InvalidArgument("its second input is not a shape");
  }
  const Shape shape(sizes.data<int64_t>(), sizes.data<int64_t>() + sizes.size());
  return CheckGradientType(target.name, gradient, shape);
}

class SinkKernel final : public Kernel {
 public:
  SinkKernel(Sink body, Target target) : body_(body), target_(std::move(target)) {}

  absl::Status Compute(KernelContext& context) const override { return body_(target_, context); }

 private:
  Sink body_;
  Target target_;
};

class SourceKernel final : public Kernel {
 public:
  SourceKernel(Source body, Target target) : body_(body), target_(std::move(target)) {}

  absl::Status Compute(KernelContext& context) const override {
    WEFT_ASSIGN_OR_RETURN(Tensor output, body_(target_, context));
    context.SetOutput(0, std::move(output));
    return absl::OkStatus();
  }

 private:
  Source body_;
  Target target_;
};

// In a stage that has a GPU. It copies the output only if that is on the wrong side.
class PlacedSourceKernel final : public AsyncKernel {
 public:
  PlacedSourceKernel(Source body, Target target, bool to_device)
      : body_(body), target_(std::move(target)), to_device_(to_device) {}

  void ComputeAsync(KernelContext& context, Done done) const override {
    absl::StatusOr<Tensor> output = body_(target_, context);
    if (!output.ok()) return done(output.status());
    CopyToOutput(*std::move(output), to_device_ ? target_.resources->device.get() : nullptr,
                 context, std::move(done));
  }

 private:
  Source body_;
  Target target_;
  bool to_device_;
};

struct Operator {
  std::string_view op;
  Source source = nullptr;
  Sink sink = nullptr;
  int inputs = 0;
  bool has_variable = false;
};

constexpr Operator kOperators[] = {
    {.op = state_op::kDefine, .sink = Nothing, .inputs = 1, .has_variable = true},
    {.op = state_op::kDefineFrozen, .sink = Nothing, .inputs = 1, .has_variable = true},
    {.op = state_op::kRead, .source = ReadVariable, .has_variable = true},
    {.op = state_op::kTake, .source = TakeVariable, .has_variable = true},
    {.op = state_op::kAssign, .sink = AssignVariable, .inputs = 1, .has_variable = true},
    {.op = state_op::kSave, .sink = Save, .inputs = 1},
    {.op = state_op::kRestore, .source = Restore},
    {.op = state_op::kAccumulate, .sink = Accumulate, .inputs = 1},
    {.op = state_op::kReadSum, .source = ReadSum},
    {.op = state_op::kTakeSum, .source = TakeSum},
    {.op = state_op::kFinishSum, .source = FinishSum, .inputs = 1},
    {.op = state_op::kCheckGradient, .sink = CheckGradient, .inputs = 2},
};

absl::StatusOr<std::unique_ptr<Kernel>> MakeKernel(const Operator& kind,
                                                   const WorkerResources& resources,
                                                   VariableTable& variables, KernelSetup& setup) {
  Target target{.resources = &resources};
  WEFT_ASSIGN_OR_RETURN(const int64_t scope, setup.attributes().Get<int64_t>(kStateScope));
  WEFT_ASSIGN_OR_RETURN(target.name, setup.attributes().Get<std::string>(kStateName));
  target.key = absl::StrCat(scope, "/", target.name);
  if (kind.has_variable) target.variable = variables.Open(target.key);
  if (kind.op == state_op::kDefine || kind.op == state_op::kDefineFrozen) {
    WEFT_RETURN_IF_ERROR(Define(target, setup, kind.op == state_op::kDefineFrozen));
  }
  if (kind.sink != nullptr) return std::make_unique<SinkKernel>(kind.sink, std::move(target));
  const auto* to_device = setup.attributes().Find<int64_t>(kToDevice);
  if (to_device == nullptr) return std::make_unique<SourceKernel>(kind.source, std::move(target));
  return std::make_unique<PlacedSourceKernel>(kind.source, std::move(target), *to_device != 0);
}

}  // namespace

void RegisterStateKernels(const WorkerResources& resources,
                          const std::shared_ptr<VariableTable>& variables,
                          KernelRegistry& registry) {
  for (const Operator& kind : kOperators) {
    registry.Register({
        .op = std::string(kind.op),
        .domain = std::string(kStateDomain),
        .create =
            [&kind, &resources, variables](KernelSetup& setup) {
              return MakeKernel(kind, resources, *variables, setup);
            },
        .min_inputs = kind.inputs,
        .max_inputs = kind.inputs,
        .max_outputs = kind.source != nullptr ? 1 : 0,
        .run_inline = true,
    });
  }
}

}  // namespace weft::internal
