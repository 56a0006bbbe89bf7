// The gradients of reductions, of the global average pool, and of CumSum.

#include "core/graph/gradients/rules.h"

namespace weft::gradients {
namespace {

ValueId AxesOf(Backward& b) { return b.ListArgument("axes", 1); }

// Gives y or dy back the axes that the node dropped, so that it broadcasts with x.
ValueId Kept(Backward& b, ValueId id) {
  const ValueId axes = AxesOf(b);
  if (b.Get<int64_t>("keepdims", 1) != 0 || axes == kNoValue || b.FixedSize(axes, 0) == 0) {
    return id;
  }
  return b.Op("Unsqueeze", {id, axes});
}

// Reduces another value along the node's axes, and keeps them.
ValueId ReduceAlike(Backward& b, std::string_view op, ValueId id) {
  return b.Op(op, {id, AxesOf(b)},
              {{"noop_with_empty_axes", b.Get<int64_t>("noop_with_empty_axes", 0)}});
}

// How many elements of x make one of y, if that is known.
std::optional<double> FixedCount(Backward& b) {
  Shape axes;
  if (b.node().Is("GlobalAveragePool")) {
    for (int axis = 2; axis < b.RankOf(b.x()); ++axis) axes.push_back(axis);
  } else {
    axes = b.ConstantInts(AxesOf(b)).value_or(Shape());
  }
  if (axes.empty()) return std::nullopt;
  double count = 1;
  for (const int64_t axis : axes) {
    const std::optional<int64_t> size = b.FixedSize(b.x(), axis);
    if (!size) return std::nullopt;
    count *= static_cast<double>(*size);
  }
  return count;
}

ValueId Spread(Backward& b, ValueId id) { return b.Op("Expand", {id, b.ShapeOf(b.x())}); }

ValueId OfMean(Backward& b, int) {
  const ValueId dy = Kept(b, b.dy());
  if (const std::optional<double> count = FixedCount(b)) {
    return Spread(b, b.Div(dy, b.Number(*count)));
  }
  const auto size = [&](ValueId id) {
    return b.Cast(b.Op("ReduceProd", {b.ShapeOf(id)}, {{"keepdims", 0}}), DType::kFloat32);
  };
  const ValueId x_size = size(b.x());
  return Spread(b, b.Div(dy, b.Cast(b.Div(x_size, size(b.y())), b.TypeOf(b.x()))));
}

// Elements that tie share the gradient evenly.
ValueId OfExtreme(Backward& b, int) {
  const ValueId is_chosen = b.Op("Equal", {b.x(), Kept(b, b.y())});
  const ValueId count = ReduceAlike(b, "ReduceSum", b.Cast(is_chosen, b.TypeOf(b.x())));
  return b.Mask(is_chosen, b.Div(Kept(b, b.dy()), count));
}

// The product of the other elements, which y / x is not where x is 0.
ValueId OfProduct(Backward& b, int) {
  const ValueId is_zero = b.Op("Equal", {b.x(), b.Number(0)});
  const ValueId zeros = b.Cast(is_zero, b.TypeOf(b.x()));
  const ValueId factors = b.Add(b.x(), zeros);
  const ValueId has_no_other_zero = b.Op("Equal", {ReduceAlike(b, "ReduceSum", zeros), zeros});
  const ValueId product = ReduceAlike(b, "ReduceProd", factors);
  return b.Mask(has_no_other_zero, b.Div(b.Mul(Kept(b, b.dy()), product), factors));
}

ValueId OfL1(Backward& b, int) {
  const ValueId dy = Kept(b, b.dy());
  const ValueId rising = b.Mask(b.Op("Greater", {b.x(), b.Number(0)}), dy);
  return b.Sub(rising, b.Mask(b.Op("Less", {b.x(), b.Number(0)}), dy));
}

ValueId OfL2(Backward& b, int) {
  const ValueId is_positive = b.Op("Greater", {b.y(), b.Number(0)});
  return b.Mul(b.x(), Kept(b, b.Mask(is_positive, b.Div(b.dy(), b.y()))));
}

ValueId OfLogSum(Backward& b, int) {
  return Spread(b, Kept(b, b.Div(b.dy(), b.Op("Exp", {b.y()}))));
}

ValueId OfLogSumExp(Backward& b, int) {
  const ValueId weights = b.Op("Exp", {b.Sub(b.x(), Kept(b, b.y()))});
  return b.Mul(weights, Kept(b, b.dy()));
}

ValueId OfCumSum(Backward& b, int) {
  return b.Op("CumSum", {b.dy(), b.x(1)},
              {{"exclusive", b.Get<int64_t>("exclusive", 0)},
               {"reverse", int64_t{b.Get<int64_t>("reverse", 0) == 0}}});
}

constexpr Rule kRules[] = {
    {"CumSum", OfCumSum},
    {"GlobalAveragePool", OfMean},
    {"ReduceL1", OfL1},
    {"ReduceL2", OfL2},
    {"ReduceLogSum", OfLogSum},
    {"ReduceLogSumExp", OfLogSumExp},
    {"ReduceMax", OfExtreme},
    {"ReduceMean", OfMean},
    {"ReduceMin", OfExtreme},
    {"ReduceProd", OfProduct},
    {"ReduceSum", [](Backward& b, int) { return Spread(b, Kept(b, b.dy())); }},
    {"ReduceSumSquare", [](Backward& b, int) { return b.Mul(b.x(), Kept(b, b.Scale(b.dy(), 2))); }},
};

}  // namespace

std::span<const Rule> ReductionRules() { return kRules; }

}  // namespace weft::gradients
