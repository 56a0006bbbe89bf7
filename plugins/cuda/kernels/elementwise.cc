// Arithmetic, activations, comparisons, Where and Cast.

#include <climits>
#include <limits>
#include <string>

#include "plugins/cuda/kernels/families.h"

namespace weft::cuda {
namespace {

using kernels::BroadcastShapes;
using kernels::KernelOr;
using kernels::MakeKernel;
using kernels::PureOp;

absl::Status Unary(const Gpu& gpu, UnaryOp op, float slope, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(x.dtype(), x.shape()));
  context.SetOutput(0, out);
  return gpu.ForElements(
      x.size(), UnaryKernel{op, *ScalarOf(x.dtype()), slope, x.size(), RegionOf(x), RegionOf(out)});
}

KernelOr CreateLeakyRelu(const Gpu& gpu, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const float alpha, setup.attributes().Get<float>("alpha", 0.01f));
  return Calling(Unary, gpu, UnaryOp::kLeakyRelu, alpha)(setup);
}

KernelOr CreateGelu(const Gpu& gpu, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const std::string form,
                        setup.attributes().Get<std::string>("approximate", "none"));
  if (form != "none" && form != "tanh") {
    return InvalidArgument("approximate is \"", form, "\", but must be none or tanh");
  }
  return Calling(Unary, gpu, form == "none" ? UnaryOp::kGeluErf : UnaryOp::kGeluTanh, 0.0f)(setup);
}

// Combines any number of inputs, from left to right.
absl::Status Combine(const Gpu& gpu, BinaryOp op, KernelContext& context) {
  WEFT_RETURN_IF_ERROR(kernels::RequireOneType(context));
  Tensor result = context.input(0);
  for (int i = 1; i < context.num_inputs(); ++i) {
    WEFT_ASSIGN_OR_RETURN(result, gpu.Binary(op, result, context.input(i)));
  }
  return SetResult(context, std::move(result));
}

absl::Status Pow(const Gpu& gpu, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Tensor exponent, gpu.Cast(context.input(1), DType::kFloat32));
  return SetResult(context, gpu.Binary(BinaryOp::kPow, context.input(0), exponent));
}

absl::Status Clip(const Gpu& gpu, KernelContext& context) {
  Tensor result = context.input(0);
  for (const bool is_upper : {false, true}) {
    Tensor bound = context.input(is_upper ? 2 : 1);
    if (bound) {
      WEFT_RETURN_IF_ERROR(
          kernels::RequireScalar(bound, DType::kFloat32, is_upper ? "max" : "min"));
    } else {
      constexpr float kMost = std::numeric_limits<float>::max();
      WEFT_ASSIGN_OR_RETURN(bound, gpu.UploadScalar(Tensor::Scalar(is_upper ? kMost : -kMost)));
    }
    WEFT_ASSIGN_OR_RETURN(
        result, gpu.Binary(is_upper ? BinaryOp::kMin : BinaryOp::kMax, result, bound.View({})));
  }
  return SetResult(context, std::move(result));
}

absl::Status Test(const Gpu& gpu, Predicate predicate, KernelContext& context) {
  WEFT_RETURN_IF_ERROR(kernels::RequireOneType(context));
  const Tensor& a = context.input(0);
  const Tensor& b = context.input(context.num_inputs() - 1);
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(a.shape(), b.shape()));
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(DType::kBool, std::move(shape)));
  WEFT_ASSIGN_OR_RETURN(const Layout<2> layout, BroadcastLayout(out, a, b));
  context.SetOutput(0, out);
  return gpu.ForElements(out.size(), PredicateKernel{predicate, *ScalarOf(a.dtype()), layout,
                                                     RegionOf(a), RegionOf(b), RegionOf(out)});
}

absl::Status Where(const Gpu& gpu, KernelContext& context) {
  const Tensor& condition = context.input(0);
  const Tensor& a = context.input(1);
  const Tensor& b = context.input(2);
  WEFT_RETURN_IF_ERROR(kernels::RequireType(condition, DType::kBool, "the condition"));
  WEFT_RETURN_IF_ERROR(kernels::RequireType(b, a.dtype(), "input 2"));
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(a.shape(), b.shape()));
  WEFT_ASSIGN_OR_RETURN(shape, BroadcastShapes(condition.shape(), shape));
  WEFT_ASSIGN_OR_RETURN(const Tensor out, gpu.Allocate(a.dtype(), std::move(shape)));
  WEFT_ASSIGN_OR_RETURN(const Layout<3> layout, BroadcastLayout(out, condition, a, b));
  context.SetOutput(0, out);
  return gpu.ForElements(
      out.size(), SelectKernel{static_cast<int>(SizeOf(a.dtype())), layout, RegionOf(condition),
                               RegionOf(a), RegionOf(b), RegionOf(out)});
}

KernelOr CreateCast(const Gpu& gpu, KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t to, setup.attributes().Get<int64_t>("to"));
  const DType dtype = DTypeFromNumber(to).value_or(DType::kUnknown);
  return MakeKernel([gpu, dtype](KernelContext& context) {
    return SetResult(context, gpu.Cast(context.input(0), dtype));
  });
}

absl::Status CastLike(const Gpu& gpu, KernelContext& context) {
  return SetResult(context, gpu.Cast(context.input(0), context.input(1).dtype()));
}

}  // namespace

void RegisterElementwise(const Gpu& gpu, KernelRegistry& registry) {
  static constexpr std::pair<const char*, UnaryOp> kFunctions[] = {
      {"Abs", UnaryOp::kAbs},
      {"Ceil", UnaryOp::kCeil},
      {"Cos", UnaryOp::kCos},
      {"Erf", UnaryOp::kErf},
      {"Exp", UnaryOp::kExp},
      {"Floor", UnaryOp::kFloor},
      {"Log", UnaryOp::kLog},
      {"Neg", UnaryOp::kNeg},
      {"Reciprocal", UnaryOp::kReciprocal},
      {"Relu", UnaryOp::kRelu},
      {"Sigmoid", UnaryOp::kSigmoid},
      {"Sin", UnaryOp::kSin},
      {"Sqrt", UnaryOp::kSqrt},
      {"Tanh", UnaryOp::kTanh},
  };
  for (const auto& [name, op] : kFunctions) {
    registry.Register(PureOp(name, 1, 1, Calling(Unary, gpu, op, 0.0f)));
  }
  registry.Register(PureOp("Gelu", 1, 1, std::bind_front(CreateGelu, gpu)));
  registry.Register(PureOp("LeakyRelu", 1, 1, std::bind_front(CreateLeakyRelu, gpu)));
  registry.Register(kernels::Since(11, PureOp("Clip", 1, 3, Calling(Clip, gpu))));

  registry.Register(PureOp("Add", 2, 2, Calling(Combine, gpu, BinaryOp::kAdd)));
  registry.Register(PureOp("Sub", 2, 2, Calling(Combine, gpu, BinaryOp::kSub)));
  registry.Register(PureOp("Mul", 2, 2, Calling(Combine, gpu, BinaryOp::kMul)));
  registry.Register(PureOp("Div", 2, 2, Calling(Combine, gpu, BinaryOp::kDiv)));
  registry.Register(PureOp("Min", 1, INT_MAX, Calling(Combine, gpu, BinaryOp::kMin)));
  registry.Register(PureOp("Max", 1, INT_MAX, Calling(Combine, gpu, BinaryOp::kMax)));
  registry.Register(PureOp("Sum", 1, INT_MAX, Calling(Combine, gpu, BinaryOp::kAdd)));
  registry.Register(PureOp("Pow", 2, 2, Calling(Pow, gpu)));

  static constexpr std::pair<const char*, Predicate> kRelations[] = {
      {"And", Predicate::kAnd},         {"Equal", Predicate::kEqual},
      {"Greater", Predicate::kGreater}, {"GreaterOrEqual", Predicate::kGreaterOrEqual},
      {"Less", Predicate::kLess},       {"LessOrEqual", Predicate::kLessOrEqual},
      {"Or", Predicate::kOr},           {"Xor", Predicate::kUnequal},
  };
  for (const auto& [name, predicate] : kRelations) {
    registry.Register(PureOp(name, 2, 2, Calling(Test, gpu, predicate)));
  }
  registry.Register(PureOp("IsNaN", 1, 1, Calling(Test, gpu, Predicate::kIsNan)));
  registry.Register(PureOp("Not", 1, 1, Calling(Test, gpu, Predicate::kNot)));
  registry.Register(PureOp("Where", 3, 3, Calling(Where, gpu)));

  registry.Register(PureOp("Cast", 1, 1, std::bind_front(CreateCast, gpu)));
  registry.Register(PureOp("CastLike", 2, 2, Calling(CastLike, gpu)));
}

}  // namespace weft::cuda
