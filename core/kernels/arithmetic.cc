// Add, Sub, Mul, Div, Mod, Pow, Min, Max, Sum and Mean.

#include <algorithm>
#include <climits>
#include <cmath>
#include <type_traits>

#include "core/kernels/cast.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/scalar_math.h"
#include "core/kernels/shared_loops.h"

namespace weft::kernels {
namespace {

// Has the sign of the dividend.
struct Remainder {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return DivisionMayTrap(b) ? 0 : a % b;
    } else {
      return std::fmod(a, b);
    }
  }
};

// Has the sign of the divisor.
struct Modulo {
  template <typename T>
  T operator()(T a, T b) const {
    const T remainder = Remainder{}(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
  }
};

struct Power {
  template <typename T, typename Exponent>
  T operator()(T base, Exponent exponent) const {
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(std::pow(base, exponent));
    } else if constexpr (std::is_floating_point_v<Exponent>) {
      return Saturate<T>(std::pow(base, exponent));
    } else {
      // A negative power is a fraction, which rounds toward zero.
      if (exponent < 0 && base != 1 && base != -1) return 0;
      T result = 1;
      for (; exponent != 0; exponent /= 2, base = Times{}(base, base)) {
        if (exponent % 2 != 0) result = Times{}(result, base);
      }
      return result;
    }
  }
};

template <typename T>
absl::Status RequireNoZero(std::span<const T> divisors) {
  const auto zero = std::ranges::find(divisors, T{0});
  if (zero == divisors.end()) return absl::OkStatus();
  return InvalidArgument("integer division by zero: element ", zero - divisors.begin(),
                         " of the divisor is 0");
}

// The result of combining all inputs, from left to right, in a new output.
absl::StatusOr<Tensor*> CombineAll(RowLoop loop, KernelContext& context) {
  const Tensor& first = context.input(0);
  Shape shape = first.shape();
  for (int i = 1; i < context.num_inputs(); ++i) {
    WEFT_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, context.input(i).shape()));
  }
  // Not in place, since a later input may be the same tensor as an earlier one.
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, first.dtype(), std::move(shape)));
  for (int i = 1; i < context.num_inputs(); ++i) {
    RunRows(loop, {i == 1 ? &first : out, &context.input(i)}, *out);
  }
  return out;
}

absl::Status Combine(const TypedLoops& loops, KernelContext& context) {
  const Tensor& first = context.input(0);
  if (first.dtype() == DType::kFloat32 && context.num_inputs() == 2 &&
      context.input(1).dtype() == DType::kFloat32) {
    return ComputeBinary(context, loops.float32, DType::kFloat32, context.input(1));
  }
  WEFT_RETURN_IF_ERROR(RequireOneType(context));
  WEFT_ASSIGN_OR_RETURN(const RowLoop loop, loops.For(first.dtype()));
  const int count = context.num_inputs();
  if (count == 2) return ComputeBinary(context, loop, first.dtype(), context.input(1));
  if (count == 1) {
    context.SetOutput(0, first);
    return absl::OkStatus();
  }
  return CombineAll(loop, context).status();
}

KernelDef Combining(std::string op, int min_inputs, int max_inputs, const TypedLoops& loops) {
  const auto create = [loops](KernelSetup&) -> KernelOr {
    return MakeKernel([loops](KernelContext& context) { return Combine(loops, context); });
  };
  return Taking(kWideTypes, PureOp(std::move(op), min_inputs, max_inputs, create));
}

absl::Status Mean(KernelContext& context) {
  const SharedLoops& loops = SharedLoops::Get();
  if (context.num_inputs() == 1) return Combine(loops.add, context);
  WEFT_RETURN_IF_ERROR(RequireOneType(context));
  return WithFloatType(context.input(0).dtype(), [&]<typename T>(T) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Tensor * out, CombineAll(*loops.add.For(kDTypeOf<T>), context));
    const Tensor count = Tensor::Scalar(static_cast<T>(context.num_inputs()));
    RunRows(*loops.divide.For(kDTypeOf<T>), {out, &count}, *out);
    return absl::OkStatus();
  });
}

KernelOr MakeDivision(const TypedLoops& loops) {
  return MakeKernel([loops](KernelContext& context) -> absl::Status {
    const Tensor& divisor = context.input(1);
    if (context.input(0).size() > 0 && !IsReal(divisor.dtype())) {
      WEFT_RETURN_IF_ERROR(WithWideType(
          divisor.dtype(), [&]<typename T>(T) { return RequireNoZero(divisor.values<T>()); }));
    }
    return Combine(loops, context);
  });
}

KernelOr CreateDiv(KernelSetup&) { return MakeDivision(SharedLoops::Get().divide); }

KernelOr CreateMod(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool fmod, ReadFlag(setup, "fmod", false));
  return MakeDivision(fmod ? BinaryLoops<Remainder>(MapRow<Remainder, float, float>)
                           : BinaryLoops<Modulo>(MapRow<Modulo, float, float>));
}

RowLoop Float32PowerLoop(const Tensor& exponent) {
  // Exporters spell out variances and GELU with these, and std::pow takes many times as long.
  if (exponent.size() == 1 && *exponent.data<float>() == 2) return BestFloatLoops().square;
  if (exponent.size() == 1 && *exponent.data<float>() == 3) return BestFloatLoops().cube;
  return MapRow<Power, float, float>;
}

template <typename Exponent>
constexpr TypedLoops kPowerLoops = {MapRow<Power, float, Exponent>, MapRow<Power, double, Exponent>,
                                    MapRow<Power, int32_t, Exponent>,
                                    MapRow<Power, int64_t, Exponent>};

absl::Status Pow(KernelContext& context) {
  const DType dtype = context.input(0).dtype();
  const Tensor& given = context.input(1);
  const DType type = given.dtype();
  if (type == DType::kBool) return InvalidArgument("the exponent is bool, but must be a number");
  if (dtype == DType::kFloat32 && type == DType::kFloat32) {
    return ComputeBinary(context, Float32PowerLoop(given), dtype, given);
  }
  TypedLoops loops = kPowerLoops<int64_t>;
  DType exponent_type = DType::kInt64;
  if (IsReal(type)) {
    loops = kPowerLoops<double>;
    exponent_type = DType::kFloat64;
  } else if (type == DType::kUint64) {
    loops = kPowerLoops<uint64_t>;
    exponent_type = type;
  }
  WEFT_ASSIGN_OR_RETURN(const RowLoop loop, loops.For(dtype));
  WEFT_ASSIGN_OR_RETURN(const Tensor exponent, Convert(given, exponent_type, context.allocator()));
  return ComputeBinary(context, loop, dtype, exponent);
}

}  // namespace

void RegisterArithmetic(KernelRegistry& registry) {
  const SharedLoops& loops = SharedLoops::Get();
  registry.Register(Combining("Add", 2, 2, loops.add));
  registry.Register(Combining("Sub", 2, 2, loops.subtract));
  registry.Register(Combining("Mul", 2, 2, loops.multiply));
  registry.Register(Combining("Min", 1, INT_MAX, loops.min));
  registry.Register(Combining("Max", 1, INT_MAX, loops.max));
  registry.Register(Combining("Sum", 1, INT_MAX, loops.add));
  registry.Register(Taking(kWideTypes, PureOp("Div", 2, 2, CreateDiv)));
  registry.Register(Taking(kWideTypes, PureOp("Mod", 2, 2, CreateMod)));
  registry.Register(Taking(kNumberTypes, PureOp("Pow", 2, 2, Stateless(Pow))));
  registry.Register(Taking(kFloatTypes, PureOp("Mean", 1, INT_MAX, Stateless(Mean))));
}

}  // namespace weft::kernels
