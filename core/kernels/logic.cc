// Comparisons, And, Or, Xor, Not, IsNaN, IsInf and Where.

#include <cmath>
#include <cstring>
#include <functional>

#include "core/kernels/elementwise.h"
#include "core/kernels/families.h"

namespace weft::kernels {
namespace {

// A kernel that gives bool, of one input or of two with the same type.
KernelOr MakePredicate(const TypedLoops& loops) {
  return MakeKernel([loops](KernelContext& context) -> absl::Status {
    WEFT_RETURN_IF_ERROR(RequireOneType(context));
    WEFT_ASSIGN_OR_RETURN(const RowLoop loop, loops.For(context.input(0).dtype()));
    if (context.num_inputs() == 1) return ComputeUnary(context, loop, DType::kBool);
    return ComputeBinary(context, loop, DType::kBool, context.input(1));
  });
}

KernelDef Predicate(std::string op, int inputs, const TypedLoops& loops) {
  const auto create = [loops](KernelSetup&) { return MakePredicate(loops); };
  return Taking(loops.Types(), PureOp(std::move(op), inputs, inputs, create));
}

template <typename Function>
TypedLoops ComparisonLoops(RowLoop float32) {
  TypedLoops loops = BinaryLoops<Function>(float32);
  loops.boolean = MapRow<Function, bool, bool>;
  return loops;
}

template <typename Function>
TypedLoops LogicLoops() {
  return {.boolean = MapRow<Function, bool, bool>};
}

template <bool kNegative, bool kPositive>
TypedLoops InfinityLoops() {
  using IsInf = decltype([](auto x) { return std::isinf(x) && (x < 0 ? kNegative : kPositive); });
  return {MapRow<IsInf, float>, MapRow<IsInf, double>};
}

KernelOr CreateIsInf(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool negative, ReadFlag(setup, "detect_negative", true));
  WEFT_ASSIGN_OR_RETURN(const bool positive, ReadFlag(setup, "detect_positive", true));
  if (negative) {
    return MakePredicate(positive ? InfinityLoops<true, true>() : InfinityLoops<true, false>());
  }
  return MakePredicate(positive ? InfinityLoops<false, true>() : InfinityLoops<false, false>());
}

template <int64_t kWidth>
void SelectRow(const Operand* in, void* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Operand& chosen = in[ElementAt<bool>(in[0].data, i * in[0].step) ? 1 : 2];
    std::memmove(static_cast<std::byte*>(out) + (i * kWidth),
                 static_cast<const std::byte*>(chosen.data) + (i * chosen.step * kWidth), kWidth);
  }
}

RowLoop SelectLoop(size_t width) {
  if (width == 4) return BestFloatLoops().select;
  if (width == 8) return SelectRow<8>;
  return width == 2 ? SelectRow<2> : SelectRow<1>;
}

absl::Status Where(KernelContext& context) {
  const Tensor& condition = context.input(0);
  const Tensor& x = context.input(1);
  const Tensor& y = context.input(2);
  WEFT_RETURN_IF_ERROR(RequireType(condition, DType::kBool, "the condition"));
  WEFT_RETURN_IF_ERROR(RequireType(y, x.dtype(), "input 2"));
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(x.shape(), y.shape()));
  WEFT_ASSIGN_OR_RETURN(shape, BroadcastShapes(condition.shape(), shape));
  WEFT_ASSIGN_OR_RETURN(Tensor * out,
                        context.AllocateOutputOver({1, 2}, 0, x.dtype(), std::move(shape)));
  RunRows(SelectLoop(SizeOf(x.dtype())), {&condition, &x, &y}, *out);
  return absl::OkStatus();
}

}  // namespace

void RegisterLogic(KernelRegistry& registry) {
  const FloatLoops& fast = BestFloatLoops();
  registry.Register(Predicate("Equal", 2, ComparisonLoops<std::equal_to<>>(fast.equal)));
  registry.Register(Predicate("Less", 2, ComparisonLoops<std::less<>>(fast.less)));
  registry.Register(
      Predicate("LessOrEqual", 2, ComparisonLoops<std::less_equal<>>(fast.less_equal)));
  registry.Register(Predicate("Greater", 2, ComparisonLoops<std::greater<>>(fast.greater)));
  registry.Register(
      Predicate("GreaterOrEqual", 2, ComparisonLoops<std::greater_equal<>>(fast.greater_equal)));
  registry.Register(Predicate("And", 2, LogicLoops<std::logical_and<>>()));
  registry.Register(Predicate("Or", 2, LogicLoops<std::logical_or<>>()));
  registry.Register(Predicate("Xor", 2, LogicLoops<std::not_equal_to<>>()));
  registry.Register(Predicate("Not", 1, {.boolean = MapRow<std::logical_not<>, bool>}));
  using IsNanDouble = decltype([](double x) { return std::isnan(x); });
  registry.Register(Predicate("IsNaN", 1, {fast.is_nan, MapRow<IsNanDouble, double>}));
  registry.Register(Taking(kFloatTypes, PureOp("IsInf", 1, 1, CreateIsInf)));
  registry.Register(PureOp("Where", 3, 3, Stateless(Where)));
}

}  // namespace weft::kernels
