#include "core/kernels/dnn/gate_function.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/kernels/dnn/rows.h"

namespace weft::dnn {
namespace {

template <float (*kFunction)(float x, float alpha, float beta)>
void Each(float* values, int64_t size, float alpha, float beta) {
  for (int64_t i = 0; i < size; ++i) values[i] = kFunction(values[i], alpha, beta);
}

void Sigmoid(float* values, int64_t size, float, float) { LogisticRow(values, values, size); }
void Tanh(float* values, int64_t size, float, float) { TanhRow(values, values, size); }

float Relu(float x, float, float) { return x < 0 ? 0 : x; }
float Softsign(float x, float, float) { return x / (1 + std::abs(x)); }
float Softplus(float x, float, float) {
  return std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x)));
}
float LeakyRelu(float x, float alpha, float) { return x < 0 ? alpha * x : x; }
float ThresholdedRelu(float x, float alpha, float) { return x < alpha ? 0 : x; }
float Elu(float x, float alpha, float) { return x < 0 ? alpha * std::expm1(x) : x; }
float Affine(float x, float alpha, float beta) { return (alpha * x) + beta; }
float ScaledTanh(float x, float alpha, float beta) { return alpha * std::tanh(beta * x); }
float HardSigmoid(float x, float alpha, float beta) {
  return std::clamp((alpha * x) + beta, 0.0f, 1.0f);
}

struct Known {
  std::string_view name;
  int parameters;  // It takes the next alpha, or the next beta too.
  GateFunction function;
};

constexpr Known kKnown[] = {
    {"Sigmoid", 0, {Sigmoid}},
    {"Tanh", 0, {Tanh}},
    {"Relu", 0, {Each<Relu>}},
    {"Softsign", 0, {Each<Softsign>}},
    {"Softplus", 0, {Each<Softplus>}},
    {"LeakyRelu", 1, {Each<LeakyRelu>, 0.01f}},
    {"ThresholdedRelu", 1, {Each<ThresholdedRelu>, 1}},
    {"Elu", 1, {Each<Elu>, 1}},
    {"Affine", 2, {Each<Affine>, 1, 0}},
    {"ScaledTanh", 2, {Each<ScaledTanh>, 1, 1}},
    {"HardSigmoid", 2, {Each<HardSigmoid>, 0.2f, 0.5f}},
};

}  // namespace

absl::StatusOr<std::vector<GateFunction>> GateFunction::Read(
    const Attributes& attributes, std::span<const std::string_view> usual, int64_t directions) {
  WEFT_ASSIGN_OR_RETURN(const auto names,
                        attributes.Get<std::vector<std::string>>("activations", {}));
  WEFT_ASSIGN_OR_RETURN(const auto alphas,
                        attributes.Get<std::vector<float>>("activation_alpha", {}));
  WEFT_ASSIGN_OR_RETURN(const auto betas,
                        attributes.Get<std::vector<float>>("activation_beta", {}));
  const size_t count = usual.size() * directions;
  // RNN's default lists both directions, whichever the node has.
  if (!names.empty() && names.size() != count && names.size() != 2 * usual.size()) {
    return InvalidArgument("activations has ", names.size(), " entries, but must have ", count);
  }
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateFunction> functions;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view name = names.empty() ? usual[i % usual.size()] : names[i];
    const Known* known = std::ranges::find_if(
        kKnown, [&](const Known& entry) { return absl::EqualsIgnoreCase(entry.name, name); });
    if (known == std::end(kKnown)) return InvalidArgument("there is no activation \"", name, "\"");
    GateFunction& function = functions.emplace_back(known->function);
    if (known->parameters > 0 && alpha != alphas.end()) function.alpha = *alpha++;
    if (known->parameters > 1 && beta != betas.end()) function.beta = *beta++;
  }
  return functions;
}

}  // namespace weft::dnn
