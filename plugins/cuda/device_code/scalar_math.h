// Functions of one or two numbers. As on the CPU, integers wrap, conversions saturate, and Min and
// Max give a NaN if either operand is one.

#ifndef PLUGINS_CUDA_DEVICE_CODE_SCALAR_MATH_H_
#define PLUGINS_CUDA_DEVICE_CODE_SCALAR_MATH_H_

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "plugins/cuda/device_code/memory.h"

namespace weft::cuda {

// As constants, since device code cannot call numeric_limits.
template <typename T>
inline constexpr T kLeast =
    std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<T>::infinity();
template <typename T>
inline constexpr T kGreatest =
    std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();

template <typename T>
WEFT_DEVICE bool IsNan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

// Integers have only those up to kMax.
enum class BinaryOp : uint8_t { kAdd, kSub, kMul, kMin, kMax, kDiv, kPow };

template <typename T>
WEFT_DEVICE T Apply(BinaryOp op, T a, T b) {
  if (op == BinaryOp::kMin) return b < a || IsNan(b) ? b : a;
  if (op == BinaryOp::kMax) return b > a || IsNan(b) ? b : a;
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<std::make_unsigned_t<T>>(a);
    const auto y = static_cast<std::make_unsigned_t<T>>(b);
    return static_cast<T>(op == BinaryOp::kAdd ? x + y : op == BinaryOp::kSub ? x - y : x * y);
  } else {
    if (op == BinaryOp::kAdd) return a + b;
    if (op == BinaryOp::kSub) return a - b;
    if (op == BinaryOp::kMul) return a * b;
    if (op == BinaryOp::kDiv) return a / b;
    // Exporters spell out variances and GELU with these two.
    if (b == 2) return a * a;
    if (b == 3) return a * a * a;
    return powf(a, b);
  }
}

// Integers have only those up to kRelu.
enum class UnaryOp : uint8_t {
  kIdentity,
  kNeg,
  kAbs,
  kRelu,
  kLeakyRelu,
  kGeluErf,
  kGeluTanh,
  kSigmoid,
  kTanh,
  kErf,
  kExp,
  kLog,
  kSqrt,
  kReciprocal,
  kSin,
  kCos,
  kFloor,
  kCeil,
};

WEFT_DEVICE float Apply(UnaryOp op, float x, float slope) {
  constexpr float kRootHalf = 0.70710678f;
  constexpr float kRootTwoOverPi = 0.79788456f;
  switch (op) {
    case UnaryOp::kIdentity:
      break;
    case UnaryOp::kNeg:
      return -x;
    case UnaryOp::kAbs:
      return fabsf(x);
    case UnaryOp::kRelu:
      return x < 0 ? 0 : x;
    case UnaryOp::kLeakyRelu:
      return x < 0 ? x * slope : x;
    case UnaryOp::kGeluErf:
      return 0.5f * x * (1 + erff(x * kRootHalf));
    case UnaryOp::kGeluTanh:
      return 0.5f * x * (1 + tanhf(kRootTwoOverPi * x * (1 + (0.044715f * x * x))));
    case UnaryOp::kSigmoid:
      return 1 / (1 + expf(-x));
    case UnaryOp::kTanh:
      return tanhf(x);
    case UnaryOp::kErf:
      return erff(x);
    case UnaryOp::kExp:
      return expf(x);
    case UnaryOp::kLog:
      return logf(x);
    case UnaryOp::kSqrt:
      return sqrtf(x);
    case UnaryOp::kReciprocal:
      return 1 / x;
    case UnaryOp::kSin:
      return sinf(x);
    case UnaryOp::kCos:
      return cosf(x);
    case UnaryOp::kFloor:
      return floorf(x);
    case UnaryOp::kCeil:
      return ceilf(x);
  }
  return x;
}

template <typename Integer>
WEFT_DEVICE Integer Apply(UnaryOp op, Integer x, float /*slope*/) {
  if (op == UnaryOp::kRelu) return x < 0 ? 0 : x;
  const bool negate = op == UnaryOp::kNeg || (op == UnaryOp::kAbs && x < 0);
  return negate ? Apply(BinaryOp::kSub, Integer{0}, x) : x;
}

// The last two look only at their first operand.
enum class Predicate : uint8_t {
  kEqual,
  kUnequal,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kAnd,
  kOr,
  kNot,
  kIsNan,
};

template <typename T>
WEFT_DEVICE bool Holds(Predicate predicate, T a, T b) {
  switch (predicate) {
    case Predicate::kEqual:
      return a == b;
    case Predicate::kUnequal:
      return a != b;
    case Predicate::kLess:
      return a < b;
    case Predicate::kLessOrEqual:
      return a <= b;
    case Predicate::kGreater:
      return a > b;
    case Predicate::kGreaterOrEqual:
      return a >= b;
    case Predicate::kAnd:
      return a != T{} && b != T{};
    case Predicate::kOr:
      return a != T{} || b != T{};
    case Predicate::kNot:
      return a == T{};
    case Predicate::kIsNan:
      break;
  }
  return IsNan(a);
}

template <typename To, typename From>
WEFT_DEVICE To Convert(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != From{};
  } else {
    if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
      if (IsNan(x)) return 0;
      if (x <= static_cast<From>(kLeast<To>)) return kLeast<To>;
      if (x >= static_cast<From>(kGreatest<To>)) return kGreatest<To>;
    }
    return static_cast<To>(x);
  }
}

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_CODE_SCALAR_MATH_H_
