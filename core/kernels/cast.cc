// Cast, CastLike and BitCast.

#include "core/kernels/cast.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "core/kernels/elementwise.h"
#include "core/kernels/families.h"
#include "core/kernels/scalar_math.h"

namespace weft::kernels {
namespace {

// The high half of a float32.
struct Bfloat16 {
  uint16_t bits;
};

Bfloat16 ToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  // Rounding could turn a NaN into an infinity.
  if (std::isnan(value)) return {static_cast<uint16_t>((bits >> 16) | 0x40)};
  return {static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16)};
}

template <typename To>
struct ConvertTo {
  To operator()(Bfloat16 value) const {
    return (*this)(std::bit_cast<float>(static_cast<uint32_t>(value.bits) << 16));
  }
  To operator()(_Float16 value) const { return (*this)(static_cast<float>(value)); }

  template <typename From>
  To operator()(From value) const {
    if constexpr (std::is_same_v<To, Bfloat16>) {
      return ToBfloat16(static_cast<float>(value));
    } else if constexpr (std::is_same_v<To, bool>) {
      return value != From{};
    } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
      return Saturate<To>(value);
    } else {
      return static_cast<To>(value);
    }
  }
};

// Calls `visit` with a value of the C++ type for `dtype`.
template <typename Visit>
RowLoop WithType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(bool{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kUint32:
      return visit(uint32_t{});
    case DType::kUint64:
      return visit(uint64_t{});
    case DType::kFloat16:
      return visit(_Float16{});
    case DType::kBfloat16:
      return visit(Bfloat16{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
    case DType::kUnknown:
      break;
  }
  return nullptr;
}

template <typename From, typename To>
void ConvertRow(const Operand* in, void* out, int64_t count) {
  const Operand x = in[0];
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(out)[i] = ConvertTo<To>{}(ElementAt<From>(x.data, i * x.step));
  }
}

RowLoop ConversionLoop(DType from, DType to) {
  const FloatLoops& fast = BestFloatLoops();
  if (to == DType::kFloat32 && from == DType::kFloat16) return fast.from_float16;
  if (to == DType::kFloat32 && from == DType::kBfloat16) return fast.from_bfloat16;
  if (from == DType::kFloat32 && to == DType::kFloat16) return fast.to_float16;
  if (from == DType::kFloat32 && to == DType::kBfloat16) return fast.to_bfloat16;
  return WithType(from, [to]<typename From>(From) {
    return WithType(to, []<typename To>(To) -> RowLoop { return ConvertRow<From, To>; });
  });
}

absl::StatusOr<DType> ReadTarget(const KernelSetup& setup) {
  WEFT_RETURN_IF_ERROR(setup.attributes().Get<int64_t>("to").status());
  return ReadType(setup, "to", DType::kUnknown);
}

KernelOr CreateCast(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const DType dtype, ReadTarget(setup));
  return MakeKernel([dtype](KernelContext& context) {
    return SetConverted(context, 0, context.input(0), dtype);
  });
}

absl::Status CastLike(KernelContext& context) {
  return SetConverted(context, 0, context.input(0), context.input(1).dtype());
}

KernelOr CreateBitCast(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const DType dtype, ReadTarget(setup));
  return MakeKernel([dtype](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    if (SizeOf(x.dtype()) != SizeOf(dtype)) {
      return InvalidArgument("cannot read ", x.dtype(), " as ", dtype, ": their widths differ");
    }
    context.SetOutput(0, Tensor(dtype, x.shape(), x.storage(), x.data() - x.storage()->data()));
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype, Allocator& allocator) {
  if (tensor.dtype() == dtype) return tensor;
  WEFT_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, tensor.shape(), allocator));
  RunRows(ConversionLoop(tensor.dtype(), dtype), {&tensor}, out);
  return out;
}

absl::Status SetConverted(KernelContext& context, int index, const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) {
    context.SetOutput(index, tensor);
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(index, dtype, tensor.shape()));
  RunRows(ConversionLoop(tensor.dtype(), dtype), {&tensor}, *out);
  return absl::OkStatus();
}

absl::StatusOr<DType> ReadType(const KernelSetup& setup, std::string_view name, DType fallback) {
  if (!setup.attributes().Has(name)) return fallback;
  WEFT_ASSIGN_OR_RETURN(const int64_t number, setup.attributes().Get<int64_t>(name));
  if (const std::optional<DType> dtype = DTypeFromNumber(number)) return *dtype;
  return InvalidArgument("\"", name, "\" is ONNX element type ", number,
                         ", which is not supported");
}

absl::StatusOr<double> ReadNumber(const Tensor& tensor, std::string_view name) {
  WEFT_RETURN_IF_ERROR(RequireScalar(tensor, tensor.dtype(), name));
  const Operand operand = {tensor.data(), 1};
  double value = 0;
  ConversionLoop(tensor.dtype(), DType::kFloat64)(&operand, &value, 1);
  return value;
}

void RegisterCast(KernelRegistry& registry) {
  registry.Register(PureOp("Cast", 1, 1, CreateCast));
  registry.Register(PureOp("CastLike", 2, 2, Stateless(CastLike)));
  registry.Register(PureOp("BitCast", 1, 1, CreateBitCast));
}

}  // namespace weft::kernels
