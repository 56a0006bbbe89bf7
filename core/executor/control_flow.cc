#include "core/executor/control_flow.h"

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/executor/body.h"
#include "core/executor/slices.h"
#include "core/graph/subgraphs.h"

namespace weft {
namespace {

using internal::BodyRunner;

template <typename T>
absl::StatusOr<T> ReadScalar(const Tensor& tensor, std::string_view name) {
  if (tensor.dtype() == kDTypeOf<T> && tensor.size() == 1) return *tensor.data<T>();
  return InvalidArgument(name, " is ", tensor.type_string(), ", but must be one ", kDTypeOf<T>);
}

// A control-flow node, compiled.
struct Construct {
  static absl::StatusOr<Construct> Compile(const internal::ProgramSetup& setup) {
    const Node& node = setup.node();
    Construct construct;
    WEFT_ASSIGN_OR_RETURN(construct.flow, ControlFlow::Read(node));
    WEFT_RETURN_IF_ERROR(construct.flow.CheckBodies(node));
    for (const std::string& name : BodyNamesOf(node)) {
      auto body = internal::CompileBody(setup, name);
      if (!body.ok()) return Annotate(body.status(), name);
      construct.bodies.push_back(*std::move(body));
    }
    for (int i = 0; i < std::ssize(construct.flow.stacked); ++i) {
      const auto* empty = node.attributes.Find<Tensor>(EmptyStackAttribute(i));
      construct.empty_stacks.push_back(empty != nullptr ? *empty : Tensor());
    }
    return construct;
  }

  void AppendCaptures(const KernelContext& context, std::vector<Tensor>& values) const {
    for (int i = context.num_inputs() - flow.captures; i < context.num_inputs(); ++i) {
      values.push_back(context.input(i));
    }
  }

  ControlFlow flow;
  std::vector<std::shared_ptr<const Program>> bodies;  // In the order of BodyNamesOf.
  std::vector<Tensor> empty_stacks;                    // Null where the type is not known.
};

// What a Loop or a Scan has computed so far.
class Progress {
 public:
  Progress(const Construct& construct, KernelContext& context)
      : construct_(construct),
        context_(context),
        stacks_(construct.flow.stacked.size(), internal::Stack(context.allocator())) {
    for (int i = 0; i < construct.flow.carried; ++i) {
      carried_.push_back(context.input(construct.flow.leading + i));
    }
  }

  // Gives them up, so that the body may update them in place.
  void MoveCarriedTo(std::vector<Tensor>& values) {
    for (Tensor& value : carried_) values.push_back(std::exchange(value, Tensor()));
  }

  // `results` are an iteration's carried values, and then its slices.
  absl::Status Take(std::span<Tensor> results) {
    for (size_t i = 0; i < carried_.size(); ++i) carried_[i] = std::move(results[i]);
    for (size_t i = 0; i < stacks_.size(); ++i) {
      const size_t output = carried_.size() + i;
      if (const absl::Status status = stacks_[i].Push(results[output]); !status.ok()) {
        return Annotate(status, absl::StrCat("the slice for output ", output));
      }
    }
    return absl::OkStatus();
  }

  absl::Status SetOutputs() {
    int output = 0;
    for (Tensor& value : carried_) context_.SetOutput(output++, std::move(value));
    for (size_t i = 0; i < stacks_.size(); ++i, ++output) {
      if (!context_.has_output(output)) continue;
      if (!stacks_[i].empty()) {
        WEFT_RETURN_IF_ERROR(stacks_[i].Emit(construct_.flow.stacked[i], context_, output));
      } else if (construct_.empty_stacks[i]) {
        context_.SetOutput(output, construct_.empty_stacks[i]);
      } else {
        return InvalidArgument("it ran no iteration, and its body declares no type for output ",
                               output);
      }
    }
    return absl::OkStatus();
  }

 private:
  const Construct& construct_;
  KernelContext& context_;
  std::vector<Tensor> carried_;
  std::vector<internal::Stack> stacks_;
};

absl::Status InIteration(const absl::Status& status, int64_t index) {
  return status.ok() ? status : Annotate(status, absl::StrCat("iteration ", index));
}

absl::Status RunIf(const Construct& construct, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const bool condition, ReadScalar<bool>(context.input(0), "the condition"));
  std::vector<Tensor> values;
  construct.AppendCaptures(context, values);
  WEFT_RETURN_IF_ERROR(
      Annotate(BodyRunner(*construct.bodies[condition ? 0 : 1], context).Run(values),
               condition ? "then_branch" : "else_branch"));
  for (int i = 0; i < std::ssize(values); ++i) context.SetOutput(i, std::move(values[i]));
  return absl::OkStatus();
}

// Some exporters declare a Loop's index and condition as lists of one element.
template <typename T>
absl::StatusOr<Tensor> ScalarFor(const Program::Input& parameter, T value, Allocator& allocator) {
  const Shape shape(parameter.info.shape ? parameter.info.shape->size() : 0, 1);
  return Tensor::FromBytes(kDTypeOf<T>, shape, std::as_bytes(std::span(&value, 1)), allocator);
}

absl::Status RunLoop(const Construct& construct, KernelContext& context) {
  int64_t limit = INT64_MAX;
  bool going = true;
  if (context.input(0)) {
    WEFT_ASSIGN_OR_RETURN(limit, ReadScalar<int64_t>(context.input(0), "the trip count"));
  }
  if (context.input(1)) {
    WEFT_ASSIGN_OR_RETURN(going, ReadScalar<bool>(context.input(1), "the condition"));
  }
  const Program& body = *construct.bodies[0];
  WEFT_ASSIGN_OR_RETURN(const Tensor yes, ScalarFor(body.inputs()[1], true, context.allocator()));
  BodyRunner runner(body, context);
  Progress progress(construct, context);
  std::vector<Tensor> values;
  const auto iterate = [&](int64_t index) -> absl::Status {
    values.clear();
    WEFT_ASSIGN_OR_RETURN(values.emplace_back(),
                          ScalarFor(body.inputs()[0], index, context.allocator()));
    values.push_back(yes);
    progress.MoveCarriedTo(values);
    construct.AppendCaptures(context, values);
    WEFT_RETURN_IF_ERROR(runner.Run(values));
    // Even if the node was given no condition, as in ONNX Runtime.
    WEFT_ASSIGN_OR_RETURN(going, ReadScalar<bool>(values[0], "the body's condition"));
    return progress.Take(std::span(values).subspan(1));
  };
  for (int64_t index = 0; going && index < limit; ++index) {
    WEFT_RETURN_IF_ERROR(InIteration(iterate(index), index));
  }
  return progress.SetOutputs();
}

absl::StatusOr<int64_t> ScanLength(const ControlFlow& flow, const KernelContext& context) {
  int64_t length = 0;
  for (int i = 0; i < std::ssize(flow.scanned); ++i) {
    WEFT_ASSIGN_OR_RETURN(const int64_t count,
                          internal::CountSlices(context.input(flow.carried + i), flow.scanned[i]));
    if (i > 0 && count != length) {
      return InvalidArgument("input ", flow.carried + i, " has ", count, " slices, but input ",
                             flow.carried, " has ", length);
    }
    length = count;
  }
  return length;
}

absl::Status RunScan(const Construct& construct, KernelContext& context) {
  const ControlFlow& flow = construct.flow;
  WEFT_ASSIGN_OR_RETURN(const int64_t length, ScanLength(flow, context));
  BodyRunner runner(*construct.bodies[0], context);
  Progress progress(construct, context);
  std::vector<Tensor> values;
  const auto iterate = [&](int64_t index) -> absl::Status {
    values.clear();
    progress.MoveCarriedTo(values);
    for (int i = 0; i < std::ssize(flow.scanned); ++i) {
      WEFT_ASSIGN_OR_RETURN(values.emplace_back(),
                            internal::SliceAt(context.input(flow.carried + i), flow.scanned[i],
                                              index, context.allocator()));
    }
    construct.AppendCaptures(context, values);
    WEFT_RETURN_IF_ERROR(runner.Run(values));
    for (int i = 0; i < flow.carried; ++i) {
      if (values[i].shape() == context.input(i).shape()) continue;
      return InvalidArgument("state ", i, " has become ", values[i].type_string(),
                             ", but must stay ", context.input(i).type_string());
    }
    return progress.Take(values);
  };
  for (int64_t index = 0; index < length; ++index) {
    WEFT_RETURN_IF_ERROR(InIteration(iterate(index), index));
  }
  return progress.SetOutputs();
}

class ControlFlowKernel final : public Kernel {
 public:
  using Function = absl::Status (*)(const Construct&, KernelContext&);

  ControlFlowKernel(Construct construct, Function run)
      : construct_(std::move(construct)), run_(run) {}

  absl::Status Compute(KernelContext& context) const override { return run_(construct_, context); }

 private:
  Construct construct_;
  Function run_;
};

KernelDef Define(std::string op, ControlFlowKernel::Function run, int since_opset = 1) {
  return {
      .op = std::move(op),
      .create = [run](KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        const auto* program_setup = dynamic_cast<const internal::ProgramSetup*>(&setup);
        if (program_setup == nullptr) return absl::InternalError("it is not part of a program");
        WEFT_ASSIGN_OR_RETURN(Construct construct, Construct::Compile(*program_setup));
        return std::make_unique<ControlFlowKernel>(std::move(construct), run);
      },
      .since_opset = since_opset,
      .pure = true,  // CatalogOf also asks this of the nodes in its bodies.
      .run_inline = true,
  };
}

}  // namespace

void RegisterControlFlowKernels(KernelRegistry& registry) {
  registry.Register(Define("If", RunIf));
  registry.Register(Define("Loop", RunLoop));
  registry.Register(Define("Scan", RunScan, /*since_opset=*/9));  // It had a batch axis before.
}

}  // namespace weft
