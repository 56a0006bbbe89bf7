#include "core/kernels/dnn/families.h"

#include <string>
#include <utility>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/graph/graph.h"
#include "core/graph/rewrite/fused_ops.h"
#include "core/kernels/dnn/register.h"
#include "core/kernels/dnn/strided.h"

namespace weft {
namespace dnn {

void Define(KernelRegistry& registry, std::string_view op, Form form, Arity arity,
            KernelFactory create, std::span<const DType> types) {
  Define(registry, op, form == Form::kFused ? kInternalDomain : "", arity, std::move(create),
         types);
}

void Define(KernelRegistry& registry, std::string_view op, std::string_view domain, Arity arity,
            KernelFactory create, std::span<const DType> types, int typed_input) {
  KernelDef def =
      kernels::PureOp(std::string(op), arity.min_inputs, arity.max_inputs, std::move(create));
  def.domain = domain;
  def.max_outputs = arity.max_outputs;
  registry.Register(kernels::Taking(types, std::move(def), typed_input));
}

absl::Status RequireShape(const Tensor& tensor, const Shape& shape, std::string_view name) {
  if (!tensor || tensor.shape() == shape) return absl::OkStatus();
  return InvalidArgument(name, " is ", FormatShape(tensor.shape()), ", but must be ",
                         FormatShape(shape));
}

absl::StatusOr<Tensor*> AllocateOverInput(KernelContext& context) {
  const Tensor& x = context.input(0);
  return context.AllocateOutputOver({0}, 0, x.dtype(), x.shape());
}

absl::StatusOr<float*> AllocateIfWanted(KernelContext& context, int index, const Shape& shape) {
  if (!context.has_output(index)) return nullptr;
  WEFT_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(index, DType::kFloat32, shape));
  return output->mutable_data<float>();
}

absl::Status RequireFloats(const KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    if (input && input.dtype() != DType::kFloat32) {
      return InvalidArgument("input ", i, " is ", input.dtype(),
                             ", but this operator supports only float32");
    }
  }
  return absl::OkStatus();
}

absl::Status RequireFloatsOrDoubles(const KernelContext& context) {
  const DType dtype = context.input(0).dtype();
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return absl::OkStatus();
  return kernels::UnsupportedType(dtype, "float32, float64");
}

absl::StatusOr<int> ResolveAxis(int64_t axis, const Tensor& x) {
  if (axis < -x.rank() || axis >= x.rank()) {
    return InvalidArgument("axis ", axis, " is out of range for an input of shape ",
                           FormatShape(x.shape()));
  }
  return static_cast<int>(axis < 0 ? axis + x.rank() : axis);
}

int64_t SizeFrom(const Tensor& x, int axis) {
  return NumElements(std::span(x.shape()).subspan(axis));
}

void ForEachLine(int64_t size, int64_t length, int64_t step,
                 absl::FunctionRef<void(int64_t)> visit) {
  if (size == 0) return;
  ParallelFor(0, size / length, GrainFor(length), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit((i / step * length * step) + (i % step));
  });
}

absl::StatusOr<Activation> ReadActivation(const KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const std::string name,
                        setup.attributes().Get<std::string>(fused::kActivation, ""));
  if (name.empty()) return Activation::kNone;
  if (name == fused::kRelu) return Activation::kRelu;
  if (name == fused::kGeluErf) return Activation::kGeluErf;
  if (name == fused::kGeluTanh) return Activation::kGeluTanh;
  return InvalidArgument("there is no activation \"", name, "\"");
}

absl::StatusOr<Tensor*> AllocateAccumulator(KernelContext& context, int addend) {
  const Tensor& source = context.input(addend);
  WEFT_ASSIGN_OR_RETURN(Tensor * y,
                        context.AllocateOutputOver({addend}, 0, DType::kFloat32, source.shape()));
  Activate(Activation::kNone, source, *y);
  return y;
}

absl::Status ComputeChannelsLast(KernelContext& context, Form form, const Shape& shape,
                                 absl::FunctionRef<absl::Status(const Tensor&, Tensor&)> compute) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(
      Tensor * y, context.AllocateOutput(0, DType::kFloat32,
                                         form == Form::kFused ? ChannelsLastShape(shape) : shape));
  if (y->size() == 0) return absl::OkStatus();
  if (form == Form::kFused) return compute(x, *y);

  WEFT_ASSIGN_OR_RETURN(
      Tensor input,
      Tensor::Allocate(DType::kFloat32, ChannelsLastShape(x.shape()), context.allocator()));
  WEFT_ASSIGN_OR_RETURN(Tensor output, Tensor::Allocate(DType::kFloat32, ChannelsLastShape(shape),
                                                        context.allocator()));
  MoveChannelsLast(x, input);
  WEFT_RETURN_IF_ERROR(compute(input, output));
  MoveChannelsFirst(output, *y);
  return absl::OkStatus();
}

}  // namespace dnn

void RegisterDnnKernels(KernelRegistry& registry) {
  dnn::RegisterAttention(registry);
  dnn::RegisterChannelNormalization(registry);
  dnn::RegisterConv(registry);
  dnn::RegisterConvTranspose(registry);
  dnn::RegisterMatMul(registry);
  dnn::RegisterMaxUnpool(registry);
  dnn::RegisterNormalization(registry);
  dnn::RegisterPooling(registry);
  dnn::RegisterRecurrent(registry);
  dnn::RegisterSoftmax(registry);
}

}  // namespace weft
