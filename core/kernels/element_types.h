// Sets of element types, and calling templates for them.

#ifndef CORE_KERNELS_ELEMENT_TYPES_H_
#define CORE_KERNELS_ELEMENT_TYPES_H_

#include <cstdint>

#include "core/kernels/support.h"

namespace weft::kernels {

// The types that kernels compute in. Every other number fits in one of them: see WideType.
inline constexpr DType kWideTypes[] = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                       DType::kInt64,   DType::kUint32,  DType::kUint64};

inline constexpr DType kRealTypes[] = {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                       DType::kBfloat16};

constexpr bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBfloat16; }

constexpr bool IsReal(DType dtype) {
  return IsHalf(dtype) || dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

// The one of kWideTypes that holds every value of `dtype`.
constexpr DType WideType(DType dtype) {
  if (IsHalf(dtype)) return DType::kFloat32;
  return SizeOf(dtype) == 1 || SizeOf(dtype) == 2 ? DType::kInt32 : dtype;
}

// Calls `visit` with a value of the C++ type for `dtype`, if that is one of kFloatTypes.
template <typename Visit>
absl::Status WithFloatType(DType dtype, Visit visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat64) return visit(double{});
  return UnsupportedType(dtype, "float32, float64");
}

// The same for kWideTypes.
template <typename Visit>
absl::Status WithWideType(DType dtype, Visit visit) {
  if (dtype == DType::kUint32) return visit(uint32_t{});
  if (dtype == DType::kUint64) return visit(uint64_t{});
  return WithNumberType(dtype, visit);
}

}  // namespace weft::kernels

#endif  // CORE_KERNELS_ELEMENT_TYPES_H_
