// The gradients of activation functions.
//
// They read y rather than x where they can: the next layer keeps y anyway, and x may be fused away.

#include "core/graph/gradients/broadcasting.h"
#include "core/graph/gradients/gradient_ops.h"
#include "core/graph/gradients/rules.h"

namespace weft::gradients {
namespace {

// From this opset on, Softmax and LogSoftmax work along one axis, and not all from it on.
constexpr int kSingleAxisOpset = 13;

ValueId Above(Backward& b, ValueId id, double bound) {
  return b.Op("Greater", {id, b.Number(bound)});
}

ValueId Below(Backward& b, ValueId id, double bound) { return b.Op("Less", {id, b.Number(bound)}); }

ValueId OneMinusSquare(Backward& b, ValueId id) { return b.Sub(b.Number(1), b.Mul(id, id)); }

ValueId OfRelu(Backward& b, int) { return b.Mask(Above(b, b.y(), 0), b.dy()); }

ValueId OfThresholdedRelu(Backward& b, int) {
  return b.Mask(Above(b, b.x(), b.Get("alpha", 1.0f)), b.dy());
}

ValueId OfShrink(Backward& b, int) {
  return b.Mask(Above(b, b.Op("Abs", {b.x()}), b.Get("lambd", 0.5f)), b.dy());
}

ValueId OfLeakyRelu(Backward& b, int) {
  const float alpha = b.Get("alpha", 0.01f);
  return b.Op("Where", {Above(b, alpha >= 0 ? b.y() : b.x(), 0), b.dy(), b.Scale(b.dy(), alpha)});
}

ValueId OfPRelu(Backward& b, int index) {
  if (index == 0) return b.Op("Where", {Above(b, b.x(), 0), b.dy(), b.Mul(b.dy(), b.x(1))});
  return SumToInput(b, b.Mul(b.dy(), b.Op("Min", {b.x(), b.Number(0)})), 1);
}

// For y = `slope` * x above 0, and `scale` * (exp(`rate` * x) - 1) below.
ValueId OfExponentialUnit(Backward& b, double slope, double scale, double rate) {
  const ValueId is_positive = Above(b, slope > 0 && scale * rate > 0 ? b.y() : b.x(), 0);
  const ValueId below = b.Scale(b.Add(b.y(), b.Number(scale)), rate);
  return b.Mul(b.dy(), b.Op("Where", {is_positive, b.Number(slope), below}));
}

ValueId OfElu(Backward& b, int) { return OfExponentialUnit(b, 1, b.Get("alpha", 1.0f), 1); }

ValueId OfCelu(Backward& b, int) {
  const double alpha = b.Get("alpha", 1.0f);
  return OfExponentialUnit(b, 1, alpha, 1 / alpha);
}

ValueId OfSelu(Backward& b, int) {
  const double gamma = b.Get("gamma", 1.05070102f);
  return OfExponentialUnit(b, gamma, gamma * b.Get("alpha", 1.67326319f), 1);
}

ValueId OfSigmoid(Backward& b, int) {
  return b.Mul(b.dy(), b.Mul(b.Sub(b.Number(1), b.y()), b.y()));
}

ValueId OfHardSigmoid(Backward& b, int) {
  const ValueId is_sloped = b.Op("And", {Above(b, b.y(), 0), Below(b, b.y(), 1)});
  return b.Mask(is_sloped, b.Scale(b.dy(), b.Get("alpha", 0.2f)));
}

ValueId OfHardSwish(Backward& b, int) {
  const ValueId sloped = b.Mul(b.dy(), b.Add(b.Scale(b.x(), 1.0 / 3), b.Number(0.5)));
  return b.Mask(Above(b, b.x(), -3), b.Op("Where", {Below(b, b.x(), 3), sloped, b.dy()}));
}

ValueId OfSoftsign(Backward& b, int) {
  const ValueId rest = b.Sub(b.Number(1), b.Op("Abs", {b.y()}));
  return b.Mul(b.dy(), b.Mul(rest, rest));
}

ValueId OfSwish(Backward& b, int) {
  const float alpha = b.Get("alpha", 1.0f);
  const ValueId gate = b.Op("Sigmoid", {b.Scale(b.x(), alpha)});
  return b.Mul(b.dy(), b.Add(b.Scale(b.Mul(b.Sub(b.Number(1), gate), b.y()), alpha), gate));
}

ValueId OfMish(Backward& b, int) {
  const ValueId gate = b.Op("Tanh", {b.Op("Softplus", {b.x()})});
  const ValueId inner = b.Mul(b.Op("Sigmoid", {b.x()}), b.x());
  return b.Mul(b.dy(), b.Add(b.Mul(OneMinusSquare(b, gate), inner), gate));
}

ValueId OfGelu(Backward& b, int) {
  return b.Kernel(kGeluGradient, {b.dy(), b.x()}, b.node().attributes, b.DimsOf(b.x()));
}

int64_t SoftmaxAxis(const Backward& b) {
  return b.Get<int64_t>("axis", b.node().opset < kSingleAxisOpset ? 1 : -1);
}

ValueId OfSoftmax(Backward& b, int) {
  const int64_t flatten = b.node().opset < kSingleAxisOpset ? 1 : 0;
  return b.Kernel(kSoftmaxGradient, {b.dy(), b.y()},
                  {{"axis", SoftmaxAxis(b)}, {kFlatten, flatten}}, b.DimsOf(b.x()));
}

ValueId OfLogSoftmax(Backward& b, int) {
  const auto along = [&](int64_t axis, ValueId dy, ValueId y) {
    const ValueId sum = b.Op("ReduceSum", {dy, b.Ints({axis})});
    return b.Sub(dy, b.Mul(b.Op("Exp", {y}), sum));
  };
  if (b.node().opset >= kSingleAxisOpset) return along(SoftmaxAxis(b), b.dy(), b.y());
  const ValueId dy = b.Op("Flatten", {b.dy()}, {{"axis", SoftmaxAxis(b)}});
  const ValueId y = b.Op("Flatten", {b.y()}, {{"axis", SoftmaxAxis(b)}});
  return b.ReshapeLike(along(1, dy, y), b.y());
}

constexpr Rule kRules[] = {
    {"Celu", OfCelu},
    {"Elu", OfElu},
    {"Gelu", OfGelu},
    {"HardSigmoid", OfHardSigmoid},
    {"HardSwish", OfHardSwish},
    {"LeakyRelu", OfLeakyRelu},
    {"LogSoftmax", OfLogSoftmax},
    {"Mish", OfMish},
    {"PRelu", OfPRelu, 2},
    {"Relu", OfRelu},
    {"Selu", OfSelu},
    {"Shrink", OfShrink},
    {"Sigmoid", OfSigmoid},
    {"Softmax", OfSoftmax},
    {"Softplus", [](Backward& b, int) { return b.Mul(b.dy(), b.Op("Sigmoid", {b.x()})); }},
    {"Softsign", OfSoftsign},
    {"Swish", OfSwish},
    {"Tanh", [](Backward& b, int) { return b.Mul(b.dy(), OneMinusSquare(b, b.y())); }},
    {"ThresholdedRelu", OfThresholdedRelu},
};

}  // namespace

std::span<const Rule> ActivationRules() { return kRules; }

}  // namespace weft::gradients
