// Arithmetic that is defined for every operand: integers wrap, and conversions saturate.

#ifndef CORE_KERNELS_SCALAR_MATH_H_
#define CORE_KERNELS_SCALAR_MATH_H_

#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

namespace weft::kernels {

// For floating-point types, and integers no narrower than int.
template <typename Operation>
struct Wrapping {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(Operation{}(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    } else {
      return Operation{}(a, b);
    }
  }
};

using Plus = Wrapping<std::plus<>>;
using Minus = Wrapping<std::minus<>>;
using Times = Wrapping<std::multiplies<>>;

template <typename T>
bool IsNan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

// Dividing the least signed integer by -1 overflows, which the processor reports with a signal.
template <typename T>
bool DivisionMayTrap(T divisor) {
  if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) return divisor == -1;
  return false;
}

// These give a NaN if either operand is one.
struct Least {
  template <typename T>
  T operator()(T a, T b) const {
    return b < a || IsNan(b) ? b : a;
  }
};
struct Greatest {
  template <typename T>
  T operator()(T a, T b) const {
    return b > a || IsNan(b) ? b : a;
  }
};

// Rounds toward zero, to the nearest value that `Integer` has. A NaN gives 0.
template <typename Integer, typename Float>
Integer Saturate(Float value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<Float>(Limits::min())) return Limits::min();
  if (value >= static_cast<Float>(Limits::max())) return Limits::max();
  return static_cast<Integer>(value);
}

}  // namespace weft::kernels

#endif  // CORE_KERNELS_SCALAR_MATH_H_
