// Functions of one number.

#include <cmath>
#include <utility>

#include "core/kernels/families.h"
#include "core/kernels/scalar_math.h"
#include "core/kernels/shared_loops.h"

namespace weft::kernels {
namespace {

// Zeros and NaNs stay as they are.
struct Signum {
  template <typename T>
  T operator()(T x) const {
    if (x > 0) return 1;
    return x == 0 || IsNan(x) ? x : static_cast<T>(-1);
  }
};

// For a function that models seldom use, so that the C library's speed will do.
template <typename Function>
TypedLoops LibraryLoops(Function) {
  return {MapRow<Function, float>, MapRow<Function, double>};
}

}  // namespace

void RegisterUnary(KernelRegistry& registry) {
  const FloatLoops& fast = BestFloatLoops();
  const SharedLoops& shared = SharedLoops::Get();
  const std::pair<const char*, TypedLoops> functions[] = {
      {"Neg", shared.negate},
      {"Abs", shared.abs},
      {"Sign", UnaryLoops<Signum>(MapRow<Signum, float>)},
      {"Sqrt", shared.sqrt},
      {"Exp", shared.exp},
      {"Log", shared.log},
      {"Reciprocal", RealLoops(fast.reciprocal, [](double x) { return 1 / x; })},
      {"Erf", RealLoops(fast.erf, [](double x) { return std::erf(x); })},
      {"Floor", RealLoops(fast.floor, [](double x) { return std::floor(x); })},
      {"Ceil", RealLoops(fast.ceil, [](double x) { return std::ceil(x); })},
      {"Round", shared.round},
      {"Sin", RealLoops(fast.sin, [](double x) { return std::sin(x); })},
      {"Cos", RealLoops(fast.cos, [](double x) { return std::cos(x); })},
      {"Tanh", RealLoops(fast.tanh, [](double x) { return std::tanh(x); })},
      {"Tan", LibraryLoops([](auto x) { return std::tan(x); })},
      {"Asin", LibraryLoops([](auto x) { return std::asin(x); })},
      {"Acos", LibraryLoops([](auto x) { return std::acos(x); })},
      {"Atan", LibraryLoops([](auto x) { return std::atan(x); })},
      {"Sinh", LibraryLoops([](auto x) { return std::sinh(x); })},
      {"Cosh", LibraryLoops([](auto x) { return std::cosh(x); })},
      {"Asinh", LibraryLoops([](auto x) { return std::asinh(x); })},
      {"Acosh", LibraryLoops([](auto x) { return std::acosh(x); })},
      {"Atanh", LibraryLoops([](auto x) { return std::atanh(x); })},
  };
  for (const auto& [op, loops] : functions) registry.Register(UnaryOp(op, loops));
}

}  // namespace weft::kernels
