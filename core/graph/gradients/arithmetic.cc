// The gradients of arithmetic, of choices between operands, and of casts.
//
// Where a function has a corner, they take the value that PyTorch does.

#include <numbers>

#include "core/graph/gradients/broadcasting.h"
#include "core/graph/gradients/rules.h"

namespace weft::gradients {
namespace {

ValueId OfSum(Backward& b, int index) { return SumToInput(b, b.dy(), index); }

ValueId OfMean(Backward& b, int index) {
  return b.Scale(OfSum(b, index), 1.0 / static_cast<double>(b.node().inputs.size()));
}

ValueId OfSub(Backward& b, int index) {
  return index == 0 ? OfSum(b, 0) : b.Op("Neg", {OfSum(b, 1)});
}

ValueId OfMul(Backward& b, int index) {
  return SumToInput(b, b.Mul(b.dy(), b.x(1 - index)), index);
}

ValueId OfDiv(Backward& b, int index) {
  if (index == 0) return SumToInput(b, b.Div(b.dy(), b.x(1)), 0);
  return b.Op("Neg", {b.Div(SumToInput(b, b.Mul(b.dy(), b.y()), 1), b.x(1))});
}

ValueId OfPow(Backward& b, int index) {
  const ValueId x = b.x();
  if (index == 1) {
    const ValueId base = b.Op("Where", {b.Op("Equal", {x, b.Number(0)}), b.Number(1), x});
    const ValueId slope = b.Mul(b.y(), b.Op("Log", {base}));
    return b.Cast(SumToInput(b, b.Mul(b.dy(), slope), 1), b.TypeOf(b.x(1)));
  }
  if (const std::optional<float> n = b.ConstantFloat(b.x(1)); n && *n != 0) {
    return b.Scale(b.Mul(b.dy(), *n == 2 ? x : b.Op("Pow", {x, b.Number(*n - 1.0)})), *n);
  }
  const ValueId n = b.Cast(b.x(1), b.TypeOf(x));
  // x^0 is flat even at 0, where x^-1 is infinite.
  const ValueId lower = b.Op("Where", {b.Op("Equal", {n, b.Number(0)}), n, b.Sub(n, b.Number(1))});
  return SumToInput(b, b.Mul(b.dy(), b.Mul(n, b.Op("Pow", {x, lower}))), 0);
}

// Operands that tie share the gradient evenly.
ValueId OfExtreme(Backward& b, int index) {
  const auto is_chosen = [&](ValueId x) { return b.Op("Equal", {x, b.y()}); };
  const ValueId share = b.Shared([&] {
    std::vector<ValueId> chosen;
    for (const ValueId x : b.node().inputs) chosen.push_back(b.Cast(is_chosen(x), b.TypeOf(x)));
    return b.Div(b.dy(), b.Op("Sum", chosen));
  });
  return SumToInput(b, b.Mask(is_chosen(b.x(index)), share), index);
}

ValueId OfClip(Backward& b, int index) {
  if (index == 0) return b.Mask(b.Op("Equal", {b.x(), b.y()}), b.dy());
  // The lower bound applies first, so the upper one wins if they cross.
  const ValueId raised = b.x(1) == kNoValue ? b.x() : b.Op("Max", {b.x(), b.x(1)});
  const ValueId is_chosen =
      index == 2 ? b.Op("Greater", {raised, b.x(2)})
                 : b.Op("And", {b.Op("Less", {b.x(), b.x(1)}), b.Op("Equal", {raised, b.y()})});
  const ValueId sum = b.Op("ReduceSum", {b.Mask(is_chosen, b.dy())}, {{"keepdims", 0}});
  return b.ReshapeLike(sum, b.x(index));
}

ValueId OfWhere(Backward& b, int index) {
  const ValueId zero = b.Number(0);
  return SumToInput(
      b, b.Op("Where", {b.x(0), index == 1 ? b.dy() : zero, index == 1 ? zero : b.dy()}), index);
}

ValueId OfCast(Backward& b, int) { return b.Cast(b.dy(), b.TypeOf(b.x())); }

ValueId OfAbs(Backward& b, int) {
  const ValueId zero = b.Number(0);
  return b.Sub(b.Mask(b.Op("Greater", {b.x(), zero}), b.dy()),
               b.Mask(b.Op("Less", {b.x(), zero}), b.dy()));
}

ValueId OfErf(Backward& b, int) {
  const ValueId bell = b.Op("Exp", {b.Op("Neg", {b.Mul(b.x(), b.x())})});
  return b.Mul(b.dy(), b.Scale(bell, 2 * std::numbers::inv_sqrtpi));
}

ValueId OfReciprocal(Backward& b, int) { return b.Op("Neg", {b.Mul(b.Mul(b.dy(), b.y()), b.y())}); }

ValueId OfCos(Backward& b, int) { return b.Op("Neg", {b.Mul(b.dy(), b.Op("Sin", {b.x()}))}); }

constexpr Rule kRules[] = {
    {"Abs", OfAbs},
    {"Add", OfSum, 2},
    {"Cast", OfCast},
    {"CastLike", OfCast},
    {"Clip", OfClip, 3},
    {"Cos", OfCos},
    {"Div", OfDiv, 2},
    {"Erf", OfErf},
    {"Exp", [](Backward& b, int) { return b.Mul(b.dy(), b.y()); }},
    {"Log", [](Backward& b, int) { return b.Div(b.dy(), b.x()); }},
    {"Max", OfExtreme, kAllInputs},
    {"Mean", OfMean, kAllInputs},
    {"Min", OfExtreme, kAllInputs},
    {"Mul", OfMul, 2},
    {"Neg", [](Backward& b, int) { return b.Op("Neg", {b.dy()}); }},
    {"Pow", OfPow, 2},
    {"Reciprocal", OfReciprocal},
    {"Sin", [](Backward& b, int) { return b.Mul(b.dy(), b.Op("Cos", {b.x()})); }},
    {"Sqrt", [](Backward& b, int) { return b.Scale(b.Div(b.dy(), b.y()), 0.5); }},
    {"Sub", OfSub, 2},
    {"Sum", OfSum, kAllInputs},
    {"Where", OfWhere, 3},
};

}  // namespace

std::span<const Rule> ArithmeticRules() { return kRules; }

}  // namespace weft::gradients
