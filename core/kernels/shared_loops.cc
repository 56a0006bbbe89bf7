#include "core/kernels/shared_loops.h"

#include <cmath>
#include <type_traits>

#include "core/kernels/scalar_math.h"

namespace weft::kernels {
namespace {

struct Negate {
  template <typename T>
  T operator()(T x) const {
    if constexpr (std::is_integral_v<T>) {
      return Minus{}(T{0}, x);
    } else {
      return -x;
    }
  }
};

struct Absolute {
  template <typename T>
  T operator()(T x) const {
    return std::signbit(x) ? Negate{}(x) : x;
  }
};

// Integer divisors must not be zero.
struct Quotient {
  template <typename T>
  T operator()(T a, T b) const {
    return DivisionMayTrap(b) ? Negate{}(a) : a / b;
  }
};

struct MultiplyAdd {
  template <typename T>
  T operator()(T a, T b, T c) const {
    return Plus{}(Times{}(a, b), c);
  }
};

}  // namespace

const SharedLoops& SharedLoops::Get() {
  const FloatLoops& fast = BestFloatLoops();
  static const SharedLoops loops = {
      .add = BinaryLoops<Plus>(fast.add),
      .subtract = BinaryLoops<Minus>(fast.subtract),
      .multiply = BinaryLoops<Times>(fast.multiply),
      .divide = BinaryLoops<Quotient>(fast.divide),
      .min = BinaryLoops<Least>(fast.min),
      .max = BinaryLoops<Greatest>(fast.max),
      .negate = UnaryLoops<Negate>(fast.negate),
      .abs = UnaryLoops<Absolute>(fast.abs),
      .sqrt = RealLoops(fast.sqrt, [](double x) { return std::sqrt(x); }),
      .exp = RealLoops(fast.exp, [](double x) { return std::exp(x); }),
      .log = RealLoops(fast.log, [](double x) { return std::log(x); }),
      .round = RealLoops(fast.round, [](double x) { return std::nearbyint(x); }),
      .multiply_add = TernaryLoops<MultiplyAdd>(fast.multiply_add),
  };
  return loops;
}

}  // namespace weft::kernels
