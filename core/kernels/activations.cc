// Relu and its relatives, Sigmoid and its relatives, and Clip.

#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "core/kernels/element_types.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/families.h"
#include "core/kernels/product_shape.h"
#include "core/kernels/scalar_math.h"

namespace weft::kernels {
namespace {

struct Rectify {
  template <typename T>
  T operator()(T x) const {
    return Greatest{}(x, T{0});
  }
};

struct Leak {
  template <typename T>
  T operator()(T x, T slope) const {
    return x < 0 ? Times{}(x, slope) : x;
  }
};

// If the bounds cross, the upper one wins.
struct Clamp {
  template <typename T>
  T operator()(T x, T low, T high) const {
    return Least{}(Greatest{}(x, low), high);
  }
};

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return Rectify{}(x) + std::log1p(std::exp(-std::abs(x))); }
double HardSigmoid(double x, double slope, double offset) {
  return Clamp{}((x * slope) + offset, 0.0, 1.0);
}

// A float attribute and its default. With no name, it is fixed.
struct Parameter {
  const char* name = "";
  float fallback = 0;
};

// The loops of a function of x and two parameters. The one for float32 may ignore the second.
template <typename Function>
TypedLoops ParametricLoops(RowLoop float32, Function) {
  return {float32, MapRow<Function, double, double, double>};
}
template <typename Function>
TypedLoops ParametricLoops(Function function) {
  return ParametricLoops(MapRow<Function, float, float, float>, function);
}

KernelDef Parametric(std::string op, const TypedLoops& loops, Parameter first,
                     Parameter second = {}) {
  const auto create = [=](KernelSetup& setup) -> KernelOr {
    WEFT_ASSIGN_OR_RETURN(const float a, setup.attributes().Get(first.name, first.fallback));
    WEFT_ASSIGN_OR_RETURN(const float b, setup.attributes().Get(second.name, second.fallback));
    return MakeKernel([loops, a, b](KernelContext& context) {
      return WithFloatType(context.input(0).dtype(), [&]<typename T>(T) {
        const T parameters[] = {a, b};
        return ComputeUnary(context, *loops.For(kDTypeOf<T>), kDTypeOf<T>,
                            {&parameters[0], &parameters[1]});
      });
    });
  };
  return Taking(kFloatTypes, PureOp(std::move(op), 1, 1, create));
}

absl::Status PRelu(KernelContext& context) {
  WEFT_RETURN_IF_ERROR(RequireOneType(context));
  const Tensor& x = context.input(0);
  const Tensor& slope = context.input(1);
  if (!BroadcastsTo(slope.shape(), x.shape())) {
    return InvalidArgument("the slope ", FormatShape(slope.shape()), " does not broadcast to ",
                           x.type_string());
  }
  WEFT_ASSIGN_OR_RETURN(const RowLoop loop,
                        BinaryLoops<Leak>(BestFloatLoops().leaky_relu).For(x.dtype()));
  return ComputeBinary(context, loop, x.dtype(), slope);
}

TypedLoops ClipLoops() { return TernaryLoops<Clamp>(BestFloatLoops().clip); }

absl::Status Clip(KernelContext& context) {
  const DType dtype = context.input(0).dtype();
  const Tensor& low = context.input(1);
  const Tensor& high = context.input(2);
  WEFT_ASSIGN_OR_RETURN(const RowLoop loop, ClipLoops().For(dtype));
  if (low) WEFT_RETURN_IF_ERROR(RequireScalar(low, dtype, "min"));
  if (high) WEFT_RETURN_IF_ERROR(RequireScalar(high, dtype, "max"));
  return WithWideType(dtype, [&]<typename T>(T) {
    const T bounds[] = {low ? *low.data<T>() : std::numeric_limits<T>::lowest(),
                        high ? *high.data<T>() : std::numeric_limits<T>::max()};
    return ComputeUnary(context, loop, dtype, {&bounds[0], &bounds[1]});
  });
}

void RegisterPlain(KernelRegistry& registry) {
  const FloatLoops& fast = BestFloatLoops();
  const auto softsign = [](auto x) { return x / (1 + std::abs(x)); };
  const std::pair<const char*, TypedLoops> functions[] = {
      {"Relu", UnaryLoops<Rectify>(fast.relu)},
      {"Sigmoid", RealLoops(fast.sigmoid, [](double x) { return Sigmoid(x); })},
      {"Softplus", RealLoops(fast.softplus, [](double x) { return Softplus(x); })},
      {"Softsign", RealLoops(MapRow<decltype(softsign), float>, softsign)},
      {"Mish", RealLoops(fast.mish, [](double x) { return x * std::tanh(Softplus(x)); })},
      {"HardSwish",
       RealLoops(fast.hard_swish, [](double x) { return x * HardSigmoid(x, 1.0 / 6, 0.5); })},
  };
  for (const auto& [op, loops] : functions) registry.Register(UnaryOp(op, loops));
}

void RegisterParametric(KernelRegistry& registry) {
  const FloatLoops& fast = BestFloatLoops();
  const TypedLoops leaky = ParametricLoops(
      fast.leaky_relu, [](double x, double slope, double) { return Leak{}(x, slope); });
  const TypedLoops selu = ParametricLoops(fast.selu, [](double x, double alpha, double gamma) {
    return gamma * (x < 0 ? alpha * std::expm1(x) : x);
  });
  const TypedLoops hard_sigmoid = ParametricLoops(
      fast.hard_sigmoid, [](double x, double a, double b) { return HardSigmoid(x, a, b); });
  const TypedLoops swish = ParametricLoops(
      fast.swish, [](double x, double slope, double) { return x * Sigmoid(x * slope); });
  const TypedLoops celu = ParametricLoops(
      [](auto x, auto alpha, auto) { return x < 0 ? alpha * std::expm1(x / alpha) : x; });
  const TypedLoops thresholded =
      ParametricLoops([](auto x, auto threshold, auto) { return x > threshold ? x : 0; });
  const TypedLoops shrink = ParametricLoops([](auto x, auto threshold, auto bias) {
    if (x < -threshold) return x + bias;
    return x > threshold ? x - bias : 0;
  });
  using Limits = std::numeric_limits<float>;
  registry.Register(Parametric("LeakyRelu", leaky, {"alpha", 0.01f}));
  registry.Register(Parametric("Elu", selu, {"alpha", 1}, {.fallback = 1}));
  registry.Register(Parametric("Selu", selu, {"alpha", 1.67326319f}, {"gamma", 1.05070102f}));
  registry.Register(Parametric("Celu", celu, {"alpha", 1}));
  registry.Register(Parametric("HardSigmoid", hard_sigmoid, {"alpha", 0.2f}, {"beta", 0.5f}));
  registry.Register(Parametric("Swish", swish, {"alpha", 1}));
  registry.Register(Parametric("ThresholdedRelu", thresholded, {"alpha", 1}));
  registry.Register(Parametric("Shrink", shrink, {"lambd", 0.5f}, {"bias", 0}));
  registry.Register(
      Parametric("Clip", ClipLoops(), {"min", Limits::lowest()}, {"max", Limits::max()}));
}

}  // namespace

void RegisterActivations(KernelRegistry& registry) {
  RegisterPlain(registry);
  RegisterParametric(registry);
  registry.Register(Taking(kWideTypes, PureOp("PRelu", 2, 2, Stateless(PRelu))));
  registry.Register(Since(11, Taking(kWideTypes, PureOp("Clip", 1, 3, Stateless(Clip)))));
}

}  // namespace weft::kernels
