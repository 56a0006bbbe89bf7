#include "core/training/trainer/optimizer.h"

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/kernels/training/ops.h"

namespace weft::internal {
namespace {

absl::Status CheckNotNegative(std::string_view name, double value) {
  if (value >= 0 && value <= std::numeric_limits<float>::max()) return absl::OkStatus();
  return InvalidArgument(name, " is ", value, ", but must be finite and not negative");
}

absl::Status CheckBeta(std::string_view name, double value) {
  if (value >= 0 && value < 1) return absl::OkStatus();
  return InvalidArgument(name, " is ", value, ", but must be at least 0 and below 1");
}

// The formulas of kernels/training/ops.h, in ordinary operators.
class Formula {
 public:
  Formula(Writer& writer, ValueId coefficients) : writer_(writer), coefficients_(coefficients) {}

  std::vector<ValueId> ForSgd(ValueId gradient, std::span<const ValueId> tensors) {
    using C = kernels::SgdCoefficient;
    ValueId slope = Add(Times(C::kClip, gradient), Times(C::kDecay, tensors[0]));
    if (tensors.size() == 1) return {Subtract(tensors[0], Times(C::kRate, slope))};
    slope = Add(Times(C::kMomentum, tensors[1]), slope);
    return {Subtract(tensors[0], Times(C::kRate, slope)), slope};
  }

  std::vector<ValueId> ForAdamW(ValueId gradient, std::span<const ValueId> tensors) {
    using C = kernels::AdamWCoefficient;
    const ValueId g = Times(C::kClip, gradient);
    const ValueId m = Add(tensors[1], Times(C::kMeanRate, Subtract(g, tensors[1])));
    const ValueId square = writer_.Op("Mul", {Times(C::kSquareRate, g), g});
    const ValueId v = Add(Times(C::kSquareKeep, tensors[2]), square);
    const ValueId root = Times(C::kCorrection, writer_.Op("Sqrt", {v}));
    const ValueId spread = Add(root, Coefficient(C::kEpsilon));
    const ValueId change = writer_.Op("Div", {Times(C::kRate, m), spread});
    return {Subtract(Times(C::kShrink, tensors[0]), change), m, v};
  }

 private:
  ValueId Coefficient(int index) {
    return writer_.Op("Gather", {coefficients_, writer_.Int(index)});
  }
  ValueId Times(int index, ValueId x) { return writer_.Op("Mul", {x, Coefficient(index)}); }
  ValueId Add(ValueId a, ValueId b) { return writer_.Op("Add", {a, b}); }
  ValueId Subtract(ValueId a, ValueId b) { return writer_.Op("Sub", {a, b}); }

  Writer& writer_;
  const ValueId coefficients_;
};

Tensor AsFloats(std::span<const double> values) {
  const std::vector<float> floats(values.begin(), values.end());
  return Tensor::Of<float>({std::ssize(floats)}, floats);
}

}  // namespace

absl::Status CheckLearningRate(double lr) { return CheckNotNegative("the learning rate", lr); }

absl::Status CheckOptimizer(const Optimizer& optimizer) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    WEFT_RETURN_IF_ERROR(CheckLearningRate(sgd->lr));
    WEFT_RETURN_IF_ERROR(CheckNotNegative("momentum", sgd->momentum));
    return CheckNotNegative("weight_decay", sgd->weight_decay);
  }
  const auto& adam = std::get<AdamW>(optimizer);
  WEFT_RETURN_IF_ERROR(CheckLearningRate(adam.lr));
  WEFT_RETURN_IF_ERROR(CheckBeta("beta1", adam.beta1));
  WEFT_RETURN_IF_ERROR(CheckBeta("beta2", adam.beta2));
  WEFT_RETURN_IF_ERROR(CheckNotNegative("epsilon", adam.epsilon));
  if (adam.epsilon < std::numeric_limits<float>::min()) {
    return InvalidArgument("epsilon is ", adam.epsilon,
                           ", so a gradient of 0 would make its weight NaN; try 1e-8");
  }
  return CheckNotNegative("weight_decay", adam.weight_decay);
}

std::string NameOf(const Optimizer& optimizer) {
  return std::holds_alternative<Sgd>(optimizer) ? "sgd" : "adamw";
}

std::vector<std::string> SlotsOf(const Optimizer& optimizer) {
  const auto* sgd = std::get_if<Sgd>(&optimizer);
  if (sgd == nullptr) return {"exp_avg", "exp_avg_sq"};
  if (sgd->momentum != 0) return {"momentum"};
  return {};
}

Tensor CoefficientsOf(const Optimizer& optimizer, const UpdateSettings& settings) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    using C = kernels::SgdCoefficient;
    std::array<double, C::kCount> c{};
    c[C::kClip] = settings.clip;
    c[C::kDecay] = sgd->weight_decay;
    c[C::kMomentum] = sgd->momentum;
    c[C::kRate] = settings.learning_rate;
    return AsFloats(c);
  }
  const auto& adam = std::get<AdamW>(optimizer);
  const auto step = static_cast<double>(settings.step);
  using C = kernels::AdamWCoefficient;
  std::array<double, C::kCount> c{};
  c[C::kClip] = settings.clip;
  c[C::kMeanRate] = 1 - adam.beta1;
  c[C::kSquareKeep] = adam.beta2;
  c[C::kSquareRate] = 1 - adam.beta2;
  c[C::kShrink] = 1 - (settings.learning_rate * adam.weight_decay);
  c[C::kRate] = settings.learning_rate / (1 - std::pow(adam.beta1, step));
  c[C::kCorrection] = 1 / std::sqrt(1 - std::pow(adam.beta2, step));
  c[C::kEpsilon] = adam.epsilon;
  return AsFloats(c);
}

std::vector<ValueId> WriteUpdate(Writer& writer, const Optimizer& optimizer, bool on_device,
                                 ValueId coefficients, ValueId gradient,
                                 std::span<const ValueId> tensors) {
  const bool is_sgd = std::holds_alternative<Sgd>(optimizer);
  if (on_device) {
    Formula formula(writer, coefficients);
    return is_sgd ? formula.ForSgd(gradient, tensors) : formula.ForAdamW(gradient, tensors);
  }
  std::vector<ValueId> inputs = {coefficients, gradient};
  inputs.insert(inputs.end(), tensors.begin(), tensors.end());
  return writer.Internal(is_sgd ? kernels::kSgdUpdateOp : kernels::kAdamWUpdateOp,
                         std::move(inputs), {},
                         std::vector(tensors.size(), writer.InfoOf(gradient)));
}

ValueId WriteSumOfSquares(Writer& writer, bool on_device, std::vector<ValueId> gradients) {
  if (!on_device) {
    const ValueInfo scalar = {.dtype = DType::kFloat64, .shape = std::vector<Dim>()};
    return writer.Internal(kernels::kSumOfSquaresOp, std::move(gradients), {}, {&scalar, 1})[0];
  }
  for (ValueId& value : gradients) {
    value = writer.Op("ReduceSum", {writer.Op("Mul", {value, value})}, {{"keepdims", 0}});
  }
  return writer.Op("Cast", {writer.Op("Sum", std::move(gradients))},
                   {{"to", static_cast<int64_t>(DType::kFloat64)}});
}

}  // namespace weft::internal
