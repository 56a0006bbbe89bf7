// Compares every rule with finite differences, however much is known of the shapes.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "core/executor/evaluate.h"
#include "core/graph/emitter.h"
#include "core/graph/gradients/differentiate.h"
#include "core/graph/rewrite/optimize.h"
#include "core/kernels/builtin.h"
#include "core/kernels/gradients/rule_cases.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

constexpr float kStep = 0x1p-8f;
constexpr double kTolerance = 3e-3;
constexpr int64_t kMostProbes = 48;

enum class Known : uint8_t { kEverything, kAllButTheBatch, kRanks, kTypes };

// The inputs are weights if everything is known, and are otherwise fed.
struct Model {
  Model(const RuleCase& c, Known known) {
    Emitter emit(graph);
    Node node = {.op = c.op, .opset = c.opset, .attributes = c.attributes};
    for (const Tensor& input : c.inputs) node.inputs.push_back(Add(emit, input, known));
    inputs = node.inputs;
    graph.outputs = emit.Emit(std::move(node), c.outputs);
  }

  ValueId Add(Emitter& emit, const Tensor& input, Known known) {
    if (!input) return kNoValue;
    ValueInfo info = {"x", input.dtype(),
                      std::vector<Dim>(input.shape().begin(), input.shape().end())};
    if (known == Known::kEverything) return graph.AddValue({info, Weight::Of(input)});
    if (known == Known::kAllButTheBatch && input.dtype() != DType::kFloat32) {
      return emit.Constant(input);
    }
    if (known == Known::kAllButTheBatch && input.rank() > 1) {
      info.shape->front() = absl::StrCat("size_", input.dim(0));
    }
    if (known == Known::kRanks) info.shape.emplace(input.rank());
    if (known == Known::kTypes) info.shape.reset();
    feeds.push_back(input);
    return emit.Input(info);
  }

  Graph graph;
  std::vector<ValueId> inputs;
  std::vector<Tensor> feeds;
};

std::vector<Tensor> Forward(const RuleCase& c, const std::vector<Tensor>& inputs) {
  return Op{c.op, c.attributes, c.opset}.Run(inputs, c.outputs).value();
}

// The slope of the sum of the outputs times `seeds`, along one element of one input.
double Slope(const RuleCase& c, const std::vector<Tensor>& seeds, int input, int64_t element) {
  double difference = 0;
  for (const float step : {kStep, -kStep}) {
    std::vector<Tensor> inputs = c.inputs;
    inputs[input] = inputs[input].Clone().value();
    inputs[input].mutable_data<float>()[element] += step;
    const std::vector<Tensor> outputs = Forward(c, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto y = As(DType::kFloat64, outputs[i]).ToVector<double>();
      const auto seed = As(DType::kFloat64, seeds[i]).ToVector<double>();
      difference += std::inner_product(y.begin(), y.end(), seed.begin(), 0.0) / (2 * step);
    }
  }
  return difference;
}

// The gradients of the inputs numbered `wanted`. It also checks what each new value declares.
void Backward(const RuleCase& c, Known known, const std::vector<Tensor>& seeds,
              const std::vector<int>& wanted, std::vector<Tensor>& gradients) {
  Model model(c, known);
  std::vector<ValueId> sources;
  sources.reserve(wanted.size());
  for (const int i : wanted) sources.push_back(model.inputs[i]);
  absl::StatusOr<Differentiated> result = Differentiate(model.graph, model.graph.outputs, sources);
  ASSERT_TRUE(result.ok()) << result.status();
  Graph& graph = result->graph;
  graph.outputs = result->gradients;
  model.feeds.insert(model.feeds.end(), seeds.begin(), seeds.end());

  Graph optimized = graph;
  ASSERT_EQ(Optimize(optimized, CatalogOf(BuiltinKernels())), absl::OkStatus());
  auto outputs = EvaluateGraph(BuiltinKernels(), std::move(optimized), model.feeds);
  ASSERT_TRUE(outputs.ok()) << outputs.status();
  gradients = *std::move(outputs);

  for (size_t i = 1; i < graph.nodes.size(); ++i)
    graph.outputs.push_back(graph.nodes[i].outputs[0]);
  const auto all = EvaluateGraph(BuiltinKernels(), graph, model.feeds);
  ASSERT_TRUE(all.ok()) << all.status();
  for (size_t i = 0; i < all->size(); ++i) {
    const Value& value = graph.values[graph.outputs[i]];
    const Tensor& actual = (*all)[i];
    EXPECT_TRUE(value.dtype == actual.dtype() && value.Accepts(actual.dtype(), actual.shape()))
        << value.name << " declares " << value.type_string() << ", but is " << actual.type_string();
  }
}

void Check(const RuleCase& c) {
  std::mt19937 random(1);
  const auto outputs = Op{c.op, c.attributes, c.opset}.Run(c.inputs, c.outputs);
  ASSERT_TRUE(outputs.ok()) << outputs.status();
  std::vector<Tensor> seeds;
  for (const Tensor& y : *outputs) seeds.push_back(As(y.dtype(), RandomFloats(y.shape(), random)));

  struct Probe {
    size_t gradient;
    int64_t element;
    double slope;
  };
  std::vector<int> wanted;
  std::vector<Probe> probes;
  const Model model(c, Known::kEverything);
  for (int i = 0; i < std::ssize(c.inputs); ++i) {
    if (!PassesGradient(model.graph, model.graph.nodes[0], i)) continue;
    std::vector<int64_t> elements(c.inputs[i].size());
    std::iota(elements.begin(), elements.end(), 0);
    std::ranges::shuffle(elements, random);
    elements.resize(std::min(std::ssize(elements), kMostProbes));
    for (const int64_t at : elements) probes.push_back({wanted.size(), at, Slope(c, seeds, i, at)});
    wanted.push_back(i);
  }
  ASSERT_FALSE(wanted.empty());

  for (const Known known :
       {Known::kEverything, Known::kAllButTheBatch, Known::kRanks, Known::kTypes}) {
    SCOPED_TRACE(absl::StrCat("knowledge ", static_cast<int>(known)));
    std::vector<Tensor> gradients;
    Backward(c, known, seeds, wanted, gradients);
    ASSERT_EQ(gradients.size(), wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      ASSERT_EQ(gradients[i].type_string(), c.inputs[wanted[i]].type_string());
    }
    for (const Probe& probe : probes) {
      ASSERT_NEAR(gradients[probe.gradient].data<float>()[probe.element], probe.slope,
                  kTolerance * std::max(1.0, std::abs(probe.slope)))
          << "input " << wanted[probe.gradient] << ", element " << probe.element;
    }
  }
}

class RuleTest : public ::testing::TestWithParam<std::string_view> {};

TEST_P(RuleTest, MatchesFiniteDifferences) {
  int count = 0;
  for (const RuleCase& c : RuleCases()) {
    if (c.op != GetParam()) continue;
    SCOPED_TRACE(absl::StrCat("case ", count++, ", of ", c.inputs[0].type_string()));
    Check(c);
  }
  EXPECT_GT(count, 0) << "give the rule a case in rule_cases.cc";
}

INSTANTIATE_TEST_SUITE_P(Gradients, RuleTest, ::testing::ValuesIn(OperatorsWithGradients()),
                         [](const auto& test) { return std::string(test.param); });

TEST(RuleCasesTest, EachIsForARule) {
  for (const RuleCase& c : RuleCases()) EXPECT_TRUE(HasGradient(c.op)) << c.op;
}

}  // namespace
}  // namespace weft::testing
