#include "core/training/trainer_testing.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "core/base/testing.h"

namespace weft::testing {
namespace {

constexpr int kHidden = 6;
constexpr double kTolerance = 2e-5;

Tensors InitialWeights() {
  return {{"tied", Noise({kFeatures, kHidden}, 1)},
          {"bias", Noise({kHidden}, 2)},
          {"inner", Noise({kHidden, kHidden}, 3)},
          {"offset", Noise({kFeatures}, 4)}};
}

std::vector<double> Forward(const Reference::Weights& weights, const float* x) {
  const std::vector<double>& tied = weights.at("tied");
  std::vector<double> first = weights.at("bias");
  std::vector<double> second(kHidden);
  std::vector<double> y = weights.at("offset");
  for (int j = 0; j < kHidden; ++j) {
    for (int i = 0; i < kFeatures; ++i) first[j] += x[i] * tied[(i * kHidden) + j];
    for (int k = 0; k < kHidden; ++k) {
      second[k] += std::tanh(first[j]) * weights.at("inner")[(j * kHidden) + k];
    }
  }
  for (int i = 0; i < kFeatures; ++i) {
    for (int k = 0; k < kHidden; ++k) y[i] += std::tanh(second[k]) * tied[(i * kHidden) + k];
  }
  return y;
}

}  // namespace

Tensor Noise(const Shape& shape, int seed) {
  std::mt19937 random(seed);
  Tensor tensor = Tensor::Allocate(DType::kFloat32, shape).value();
  for (float& value : tensor.mutable_values<float>()) {
    value = (static_cast<float>(random() % 1999) - 999) / 1000;
  }
  return tensor;
}

Model Net(const NetOptions& options) {
  GraphBuilder builder;
  std::map<std::string, GraphBuilder::Value> w;
  for (const auto& [name, tensor] : InitialWeights()) w[name] = builder.Initializer(name, tensor);
  std::vector<Dim> shape = {"batch", kFeatures};
  if (options.is_sequence) shape.insert(shape.begin() + 1, "sequence");
  auto y = builder.Input("x", DType::kFloat32, shape);
  const auto op = [&](int layer, std::string name, const std::vector<GraphBuilder::Value>& inputs,
                      Attributes attributes = {}) {
    return builder.Op(std::move(name), inputs, std::move(attributes),
                      {.stage = options.stages[layer]});
  };
  y = op(0, "Tanh", {op(0, "Add", {op(0, "MatMul", {y, w["tied"]}), w["bias"]})});
  y = op(1, "Tanh", {op(1, "MatMul", {y, w["inner"]})});
  y = op(2, "Add", {op(2, "MatMul", {y, builder.Op("Transpose", {w["tied"]})}), w["offset"]});
  if (options.loss == Loss::kModel) {
    y = op(2, "ReduceMean", {op(2, "Mul", {y, y})}, {{"keepdims", 0}});
  }
  builder.Output("y", y);
  return builder.Build().value();
}

Examples MakeExamples(Shape rows, Loss loss, int seed) {
  Shape shape = rows;
  shape.push_back(kFeatures);
  Examples examples{{{"x", Noise(shape, 100 + seed)}}};
  if (loss == Loss::kMse) examples.labels = Noise(shape, 200 + seed);
  if (loss != Loss::kCrossEntropy) return examples;
  examples.labels = Tensor::Allocate(DType::kInt64, std::move(rows)).value();
  for (int64_t i = 0; int64_t& label : examples.labels.mutable_values<int64_t>()) {
    label = i % 5 == 1 || i % 5 == 2 ? kIgnored : (i + seed) % kFeatures;
    ++i;
  }
  return examples;
}

Reference::Reference(TrainerOptions options) : options_(std::move(options)) {
  for (const auto& [name, tensor] : InitialWeights()) {
    weights_[name].assign(tensor.values<float>().begin(), tensor.values<float>().end());
    means_[name] = squares_[name] = std::vector<double>(tensor.size());
  }
}

Evaluation Reference::Evaluate(const Weights& weights, const Examples& examples) const {
  const Tensor& x = examples.feeds.at("x");
  Evaluation result;
  for (int64_t first = 0; first < x.size(); first += kFeatures) {
    const std::vector<double> y = Forward(weights, x.data<float>() + first);
    if (options_.loss != Loss::kCrossEntropy) {
      for (int i = 0; i < kFeatures; ++i, ++result.count) {
        const double target = examples.labels ? examples.labels.data<float>()[first + i] : 0;
        result.loss += std::pow(y[i] - target, 2);
      }
      continue;
    }
    const int64_t label = examples.labels.data<int64_t>()[first / kFeatures];
    if (label == kIgnored) continue;
    double sum = 0;
    for (const double logit : y) sum += std::exp(logit);
    result.loss += std::log(sum) - y[label];
    result.correct += std::ranges::max_element(y) - y.begin() == label ? 1 : 0;
    ++result.count;
  }
  result.loss /= static_cast<double>(result.count);
  if (options_.loss == Loss::kModel) result.count = x.dim(0);
  return result;
}

Reference::Weights Reference::Gradients(const Examples& examples) const {
  constexpr double kNudge = 1e-5;
  Weights gradients;
  Weights nudged = weights_;
  for (auto& [name, values] : nudged) {
    for (double& value : values) {
      const double original = std::exchange(value, value + kNudge);
      const double above = Evaluate(nudged, examples).loss;
      value = original - kNudge;
      gradients[name].push_back((above - Evaluate(nudged, examples).loss) / (2 * kNudge));
      value = original;
    }
  }
  return gradients;
}

double Reference::Step(const Examples& examples) {
  const double loss = Evaluate(examples).loss;
  const Weights gradients = Gradients(examples);
  double squared_norm = 0;
  for (const auto& [name, values] : gradients) {
    for (const double g : values) squared_norm += g * g;
  }
  const double limit = options_.max_gradient_norm;
  const double clip = limit > 0 ? std::min(1.0, limit / (std::sqrt(squared_norm) + 1e-6)) : 1;
  ++steps_;
  for (auto& [name, values] : weights_) {
    for (size_t i = 0; i < values.size(); ++i) {
      const double g = clip * gradients.at(name)[i];
      double& p = values[i];
      double& m = means_[name][i];
      if (const auto* sgd = std::get_if<Sgd>(&options_.optimizer)) {
        m = (sgd->momentum * m) + g + (sgd->weight_decay * p);
        p -= sgd->lr * m;
        continue;
      }
      const auto& adam = std::get<AdamW>(options_.optimizer);
      double& v = squares_[name][i];
      m = (adam.beta1 * m) + ((1 - adam.beta1) * g);
      v = (adam.beta2 * v) + ((1 - adam.beta2) * g * g);
      const double mean = m / (1 - std::pow(adam.beta1, steps_));
      const double square = v / (1 - std::pow(adam.beta2, steps_));
      p -= adam.lr * ((adam.weight_decay * p) + (mean / (std::sqrt(square) + adam.epsilon)));
    }
  }
  return loss;
}

void ExpectNear(const absl::StatusOr<Tensors>& actual, const Reference::Weights& expected) {
  ASSERT_OK(actual);
  ASSERT_EQ(actual->size(), expected.size());
  for (const auto& [name, values] : expected) {
    const Tensor& tensor = actual->at(name);
    ASSERT_EQ(tensor.shape(), InitialWeights().at(name).shape()) << name;
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_NEAR(tensor.values<float>()[i], values[i], kTolerance) << name << ", element " << i;
    }
  }
}

void ExpectSameBits(const absl::StatusOr<Tensors>& actual,
                    const absl::StatusOr<Tensors>& expected) {
  ASSERT_OK(actual);
  ASSERT_OK(expected);
  ASSERT_EQ(actual->size(), expected->size());
  for (const auto& [name, tensor] : *expected) {
    EXPECT_TRUE(std::ranges::equal(actual->at(name).bytes(), tensor.bytes())) << name;
  }
}

void ExpectTrainsAs(const Trainer& trainer, Reference& reference, const Shape& rows, Loss loss) {
  for (int step = 0; step < 3; ++step) {
    const Examples examples = MakeExamples(rows, loss, static_cast<int>(trainer.steps()));
    ASSERT_OK_AND_ASSIGN(const double before, trainer.Step(examples.feeds, examples.labels));
    EXPECT_NEAR(before, reference.Step(examples), kTolerance);
  }
  const Examples examples = MakeExamples(rows, loss, 50);
  ExpectNear(trainer.Gradients(examples.feeds, examples.labels), reference.Gradients(examples));
  ASSERT_OK_AND_ASSIGN(const Evaluation actual, trainer.Evaluate(examples.feeds, examples.labels));
  const Evaluation expected = reference.Evaluate(examples);
  EXPECT_NEAR(actual.loss, expected.loss, kTolerance);
  EXPECT_EQ(actual.count, expected.count);
  EXPECT_EQ(actual.correct, expected.correct);
  ExpectNear(trainer.Parameters(), reference.weights());
}

}  // namespace weft::testing
