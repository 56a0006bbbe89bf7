// BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot and BitShift. Only an element's width matters.

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <string>

#include "absl/strings/str_join.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/families.h"

namespace weft::kernels {
namespace {

constexpr DType kIntegerTypes[] = {DType::kUint8, DType::kUint16, DType::kUint32, DType::kUint64,
                                   DType::kInt8,  DType::kInt16,  DType::kInt32,  DType::kInt64};
constexpr std::span<const DType> kUnsignedTypes = std::span(kIntegerTypes).first(4);

// A shift by the width or more leaves nothing.
template <typename T>
struct ShiftLeft {
  T operator()(T x, T bits) const { return bits < 8 * sizeof(T) ? uint64_t{x} << bits : 0; }
};
template <typename T>
struct ShiftRight {
  T operator()(T x, T bits) const { return bits < 8 * sizeof(T) ? x >> bits : 0; }
};

// For elements of 1, 2, 4 and 8 bytes.
using WidthLoops = std::array<RowLoop, 4>;

template <template <typename> typename Function>
constexpr WidthLoops kBinary = {
    MapRow<Function<uint8_t>, uint8_t, uint8_t>, MapRow<Function<uint16_t>, uint16_t, uint16_t>,
    MapRow<Function<uint32_t>, uint32_t, uint32_t>, MapRow<Function<uint64_t>, uint64_t, uint64_t>};

constexpr WidthLoops kNot = {
    MapRow<std::bit_not<uint8_t>, uint8_t>, MapRow<std::bit_not<uint16_t>, uint16_t>,
    MapRow<std::bit_not<uint32_t>, uint32_t>, MapRow<std::bit_not<uint64_t>, uint64_t>};

KernelOr MakeBitwise(std::span<const DType> types, const WidthLoops& loops) {
  return MakeKernel([types, loops](KernelContext& context) -> absl::Status {
    WEFT_RETURN_IF_ERROR(RequireOneType(context));
    const DType dtype = context.input(0).dtype();
    if (std::ranges::count(types, dtype) == 0) {
      return UnsupportedType(dtype, absl::StrJoin(types, ", "));
    }
    const RowLoop loop = loops[std::countr_zero(SizeOf(dtype))];
    if (context.num_inputs() == 1) return ComputeUnary(context, loop, dtype);
    return ComputeBinary(context, loop, dtype, context.input(1));
  });
}

KernelDef Bitwise(std::string op, int inputs, const WidthLoops& loops) {
  const auto create = [loops](KernelSetup&) { return MakeBitwise(kIntegerTypes, loops); };
  return Taking(kIntegerTypes, PureOp(std::move(op), inputs, inputs, create));
}

KernelOr CreateBitShift(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto direction, setup.attributes().Get<std::string>("direction"));
  if (direction == "LEFT") return MakeBitwise(kUnsignedTypes, kBinary<ShiftLeft>);
  if (direction == "RIGHT") return MakeBitwise(kUnsignedTypes, kBinary<ShiftRight>);
  return InvalidArgument("direction \"", direction, "\" is neither LEFT nor RIGHT");
}

}  // namespace

void RegisterBitwise(KernelRegistry& registry) {
  registry.Register(Bitwise("BitwiseAnd", 2, kBinary<std::bit_and>));
  registry.Register(Bitwise("BitwiseOr", 2, kBinary<std::bit_or>));
  registry.Register(Bitwise("BitwiseXor", 2, kBinary<std::bit_xor>));
  registry.Register(Bitwise("BitwiseNot", 1, kNot));
  registry.Register(Taking(kUnsignedTypes, PureOp("BitShift", 2, 2, CreateBitShift)));
}

}  // namespace weft::kernels
