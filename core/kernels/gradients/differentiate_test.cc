#include "core/graph/gradients/differentiate.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/executor/evaluate.h"
#include "core/graph/emitter.h"
#include "core/kernels/builtin.h"
#include "core/kernels/testing.h"

namespace weft::testing {
namespace {

using Ids = std::vector<ValueId>;

class DifferentiateTest : public ::testing::Test {
 protected:
  ValueId Input(std::string name, std::vector<Dim> shape, DType dtype = DType::kFloat32) {
    return emit_.Input({std::move(name), dtype, std::move(shape)});
  }

  ValueId Parameter(std::string name, const Shape& shape) {
    return graph_.AddValue({{std::move(name), DType::kFloat32}, Weight::Of(Iota(shape))});
  }

  ValueId Op(std::string_view op, Ids inputs, Attributes attributes = {}) {
    return emit_.Op(op, std::move(inputs), std::move(attributes));
  }

  absl::StatusOr<Differentiated> Try(const Ids& of, const Ids& with_respect_to) const {
    return Differentiate(graph_, of, with_respect_to);
  }

  // The feeds are the inputs, and then the seeds.
  std::vector<Tensor> Gradients(const Ids& of, const Ids& with_respect_to,
                                const std::vector<Tensor>& feeds) const {
    Differentiated result = Try(of, with_respect_to).value();
    result.graph.outputs = result.gradients;
    return EvaluateGraph(BuiltinKernels(), result.graph, feeds).value();
  }

  static std::span<const Node> BackwardNodes(const Differentiated& result) {
    return std::span(result.graph.nodes).subspan(result.first_backward_node);
  }

  static std::string BackwardOps(const Differentiated& result) {
    return absl::StrJoin(BackwardNodes(result), " ",
                         [](std::string* out, const Node& node) { out->append(node.op); });
  }

  static bool IsReadBackward(const Differentiated& result, ValueId id) {
    return std::ranges::any_of(BackwardNodes(result), [&](const Node& node) {
      return std::ranges::count(node.inputs, id) > 0;
    });
  }

  Graph graph_;
  Emitter emit_{graph_};
};

TEST_F(DifferentiateTest, AnMlpNeedsNoCopyNoShapeAndNoGradientOfItsInput) {
  const Ids p = {Parameter("w1", {4, 3}), Parameter("b1", {4}), Parameter("w2", {4, 2}),
                 Parameter("b2", {2})};
  const ValueId linear = Op("Gemm", {Input("x", {Dim(), 3}), p[0], p[1]}, {{"transB", 1}});
  const ValueId y = Op("Add", {Op("MatMul", {Op("Relu", {linear}), p[2]}), p[3]});
  const Differentiated result = Try({y}, p).value();
  EXPECT_EQ(BackwardOps(result), "ReduceSum Gemm Gemm Greater Where Gemm ReduceSum");
  EXPECT_EQ(result.first_backward_node, graph_.nodes.size());
  EXPECT_FALSE(IsReadBackward(result, linear));
  EXPECT_EQ(result.graph.values[result.gradients[0]].type_string(), "float32 [4,3]");
}

TEST_F(DifferentiateTest, AnExportersTransposeOfAWeightIsNeitherKeptNorRepeated) {
  const ValueId x = Input("x", {"batch", 2, 3});
  const ValueId w = Parameter("w", {2, 3});
  const ValueId transposed = Op("Transpose", {w}, {{"perm", std::vector<int64_t>{1, 0}}});
  const ValueId y = Op("MatMul", {x, transposed});
  const Differentiated result = Try({y}, {x, w}).value();
  EXPECT_EQ(BackwardOps(result), "Flatten Gemm Reshape Flatten Gemm");
  EXPECT_FALSE(IsReadBackward(result, transposed));
  const auto gradients = Gradients({y}, {x, w}, {Iota({1, 2, 3}), Iota({1, 2, 2})});
  EXPECT_TRUE(Equals(gradients[0], Floats({1, 2, 3}, {3, 4, 5, 9, 14, 19})));
  EXPECT_TRUE(Equals(gradients[1], Floats({2, 3}, {6, 8, 10, 9, 13, 17})));
}

TEST_F(DifferentiateTest, DimensionsWithOneNameDoNotBroadcast) {
  const ValueId a = Input("a", {"batch", 3});
  const ValueId y = Op("Add", {a, Input("b", {"batch", 3})});
  const Differentiated result = Try({y}, {a}).value();
  EXPECT_EQ(BackwardOps(result), "");
  EXPECT_EQ(result.gradients, result.seeds);
}

TEST_F(DifferentiateTest, ShapesAreTakenInTheForwardPassOfTheStageThatNeedsThem) {
  const ValueId x = Input("x", {"batch", "sequence"});
  emit_.SetScope("sum", 3);
  const ValueId y = Op("ReduceSum", {x});
  const Differentiated result = Try({y}, {x}).value();
  ASSERT_EQ(result.first_backward_node, 2);
  EXPECT_TRUE(result.graph.nodes[1].Is("Shape"));
  EXPECT_EQ(result.graph.nodes[1].pipeline_stage, 3);
  EXPECT_FALSE(IsReadBackward(result, x));
  EXPECT_EQ(result.graph.Validate(), absl::OkStatus());
}

TEST_F(DifferentiateTest, TermsAddUpFromTheSeedAndTheLastReader) {
  const ValueId x = Input("x", {});
  const Ids of = {Op("Identity", {x}), Op("Identity", {x}), Op("Identity", {x}), x};
  // The two large terms cancel only if they meet first, and then the smallest must come last.
  const auto sum = [&](float first, float second, float third, float seed) {
    return Gradients(of, {x},
                     {Floats({}, {0}), Floats({}, {first}), Floats({}, {second}),
                      Floats({}, {third}), Floats({}, {seed})})[0];
  };
  EXPECT_TRUE(Equals(sum(1, 2, -1e9f, 1e9f), Floats({}, {3})));
  EXPECT_TRUE(Equals(sum(1, -1e9f, 2, 1e9f), Floats({}, {1})));
  EXPECT_TRUE(Equals(sum(-1e9f, 1, 2, 1e9f), Floats({}, {0})));
}

TEST_F(DifferentiateTest, RepeatedOperandsRootsAndSourcesAllCount) {
  const ValueId x = Input("x", {});
  const ValueId square = Op("Mul", {x, x});
  const ValueId y = Op("Neg", {square});
  const auto gradients =
      Gradients({y, y}, {x, square, x}, {Floats({}, {3}), Floats({}, {1}), Floats({}, {10})});
  EXPECT_TRUE(Equals(gradients[0], Floats({}, {-66})));
  EXPECT_TRUE(Equals(gradients[1], Floats({}, {-11})));
  EXPECT_TRUE(Equals(gradients[2], gradients[0]));
}

TEST_F(DifferentiateTest, NewNodesHaveTheirForwardNodesStageAndNamesOfTheirOwn) {
  const ValueId tied = Parameter("tied", {3, 3});
  ValueId y = Input("x", {"batch", 3});
  for (const int stage : {0, 1, 2}) {
    emit_.SetScope(absl::StrCat(stage), stage);
    y = Op("Tanh", {Op("MatMul", {y, tied})});
  }
  const Differentiated result = Try({y}, {tied}).value();
  std::vector<int> stages_of_sums;
  for (const Node& node : BackwardNodes(result)) {
    EXPECT_EQ(node.pipeline_stage, node.name[0] - '0') << node.name;
    if (node.Is("Add")) stages_of_sums.push_back(node.pipeline_stage.value_or(-1));
  }
  EXPECT_EQ(stages_of_sums, (std::vector<int>{1, 0}));

  std::set<std::string> names;
  for (const Node& node : result.graph.nodes) EXPECT_TRUE(names.insert(node.name).second);
  for (const Value& value : result.graph.values) EXPECT_TRUE(names.insert(value.name).second);
}

TEST_F(DifferentiateTest, AParameterComesFirstUnlessAnEarlierStageWaits) {
  const Ids p = {Parameter("w1", {3, 3}), Parameter("w2", {3, 3})};
  const ValueId hidden = Op("MatMul", {Input("x", {2, 3}), p[0]});
  const ValueId y = Op("MatMul", {hidden, p[1]});
  graph_.nodes[0].pipeline_stage = 0;
  for (const int stage : {0, 1}) {
    graph_.nodes[1].pipeline_stage = stage;
    const Differentiated result = Try({y}, p).value();
    EXPECT_EQ(BackwardNodes(result)[stage].outputs[0], result.gradients[1]);
  }
}

TEST_F(DifferentiateTest, NothingFlowsThroughConditionsShapesOrSteps) {
  const Ids p = {Parameter("used", {2}), Parameter("flat", {2}), Parameter("unread", {2})};
  const ValueId flat = Op("Where", {Op("Less", {p[1], p[1]}), Op("Floor", {p[1]}),
                                    Op("Cast", {Op("Shape", {p[1]})}, {{"to", 1}})});
  const Differentiated result = Try({flat, Op("Mul", {flat, p[0]})}, p).value();
  EXPECT_EQ(result.seeds[0], kNoValue);
  EXPECT_EQ(result.graph.inputs, Ids{result.seeds[1]});
  EXPECT_NE(result.gradients[0], kNoValue);
  EXPECT_EQ(result.gradients[1], kNoValue);
  EXPECT_EQ(result.gradients[2], kNoValue);
  EXPECT_EQ(BackwardOps(result), "Mul");
}

TEST_F(DifferentiateTest, RunningStatisticsPassNoGradient) {
  const ValueId c = Parameter("c", {2});
  Op("BatchNormalization", {Input("x", {1, 2}), c, c, c, c});
  for (int i = -1; i < 6; ++i) {
    EXPECT_EQ(PassesGradient(graph_, graph_.nodes[0], i), i >= 0 && i < 3) << i;
  }
}

TEST_F(DifferentiateTest, AnUnreadPartOfASplitGetsZeros) {
  const ValueId x = Input("x", {"n"});
  const Ids parts = emit_.Emit({.op = "Split", .opset = 13, .inputs = {x}}, 2);
  EXPECT_TRUE(Equals(Gradients({parts[1]}, {x}, {Iota({4}), Floats({2}, {5, 6})})[0],
                     Floats({4}, {0, 0, 5, 6})));
}

TEST_F(DifferentiateTest, AnEmptyVectorMayJoinTensorsOfAnyRank) {
  const Ids parts = {Parameter("cache", {0}), Parameter("keys", {2, 3})};
  const auto gradients = Gradients({Op("Concat", parts, {{"axis", 1}})}, parts, {Iota({2, 3})});
  EXPECT_TRUE(Equals(gradients[0], Iota({0})));
  EXPECT_TRUE(Equals(gradients[1], Iota({2, 3})));
}

TEST_F(DifferentiateTest, CornersHavePyTorchsGradients) {
  const ValueId x = Input("x", {1, 1, 4});
  const ValueId zero = emit_.Float(0);
  const auto gradient = [&](ValueId y, const Shape& shape) {
    const Tensor ones = Tabulate(shape, [](const Shape&) { return 1.0f; });
    return Gradients({y}, {x}, {Floats({1, 1, 4}, {0, 2, 2, -1}), ones})[0].ToVector<float>();
  };
  using Row = std::vector<float>;
  const Shape all = {1, 1, 4};
  EXPECT_EQ(gradient(Op("Relu", {x}), all), (Row{0, 1, 1, 0}));
  EXPECT_EQ(gradient(Op("Abs", {x}), all), (Row{0, 1, 1, -1}));
  EXPECT_EQ(gradient(Op("Clip", {x, zero, emit_.Float(2)}), all), (Row{1, 1, 1, 0}));
  EXPECT_EQ(gradient(Op("Max", {x, zero}), all), (Row{0.5, 1, 1, 0}));
  EXPECT_EQ(gradient(Op("Pow", {x, zero}), all), (Row{0, 0, 0, 0}));
  EXPECT_EQ(gradient(Op("Pow", {x, emit_.Float(2)}), all), (Row{0, 4, 4, -2}));
  EXPECT_EQ(gradient(Op("Pow", {x, emit_.Float(3)}), all), (Row{0, 12, 12, 3}));
  EXPECT_EQ(gradient(Op("ReduceMax", {x}), {1, 1, 1}), (Row{0, 0.5, 0.5, 0}));
  EXPECT_EQ(gradient(Op("GlobalMaxPool", {x}), {1, 1, 1}), (Row{0, 1, 0, 0}));
}

TEST_F(DifferentiateTest, AMaskOfMinusInfinityGivesZerosAndNoNans) {
  const ValueId x = Input("x", {3});
  const Tensor mask = Floats({3}, {0, 0, -std::numeric_limits<float>::infinity()});
  const ValueId y = Op("Softmax", {Op("Add", {x, emit_.Constant(mask)})});
  EXPECT_TRUE(Equals(Gradients({y}, {x}, {Floats({3}, {1, 1, 1}), Floats({3}, {4, 0, 9})})[0],
                     Floats({3}, {1, -1, 0}), 1e-6));
}

TEST_F(DifferentiateTest, ARowOfAttentionThatIsMaskedThroughoutSpoilsNothing) {
  const float inf = std::numeric_limits<float>::infinity();
  const ValueId x = Input("x", {2, 2});
  const ValueId raw = Op("Softmax", {Op("Add", {x, emit_.Constant(Floats({2, 1}, {-inf, 0}))})});
  const ValueId safe = Op("Where", {Op("IsNaN", {raw}), emit_.Float(0), raw});
  const std::vector<Tensor> feeds = {Floats({2, 2}, {1, 1, 1, 1}), Floats({2, 2}, {1, 2, 4, 0})};
  EXPECT_TRUE(Equals(Gradients({safe}, {x}, feeds)[0], Floats({2, 2}, {0, 0, 1, -1}), 1e-6));
  EXPECT_TRUE(std::isnan(Gradients({raw}, {x}, feeds)[0].data<float>()[0]));
}

TEST_F(DifferentiateTest, GradientsPassThroughOtherFloatTypes) {
  const ValueId x = Input("x", {2});
  for (const DType dtype : {DType::kFloat64, DType::kFloat16}) {
    const ValueId cast = Op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
    const ValueId root = Op("Sqrt", {Op("Gather", {cast, emit_.Ints({1, 1})})});
    const ValueId y = Op("Cast", {root}, {{"to", 1}});
    EXPECT_TRUE(Equals(Gradients({y}, {x}, {Floats({2}, {1, 4}), Floats({2}, {1, 3})})[0],
                       Floats({2}, {0, 1})));
  }
}

TEST_F(DifferentiateTest, NamesEveryOperatorOnThePathThatHasNoGradient) {
  const auto custom = [&](const char* op, ValueId x) {
    return emit_.Emit({.op = op, .domain = "com.acme", .opset = 1, .inputs = {x}}, 1)[0];
  };
  emit_.SetScope("m");
  const ValueId w = Parameter("w", {2, 2});
  const ValueId c = Parameter("c", {2});
  custom("AfterNoRoot", w);
  const ValueId sum = Op("Add", {w, custom("BeforeNoSource", c)});
  const ValueId batch = Op("BatchNormalization", {sum, c, c, c, c}, {{"training_mode", 1}});
  const ValueId mean =
      emit_.Emit({.op = "LayerNormalization", .opset = 17, .inputs = {batch, c}}, 2)[1];
  const ValueId y = custom("Relu", Op("Exp", {custom("Relu", Op("Det", {mean}))}));
  EXPECT_FAILS(Try({y}, {w}),
               "operators with no gradient: BatchNormalization in training mode (node "
               "\"m/BatchNormalization\"), Det (node \"m/Det\"), LayerNormalization through an "
               "output other than its first (node \"m/LayerNormalization\"), com.acme.Relu (node "
               "\"m/Relu\" and 1 more); freeze");
}

TEST_F(DifferentiateTest, RefusesBadArguments) {
  const ValueId x = Input("x", {2});
  EXPECT_FAILS(Try({x}, {99}), "there is no value 99");
  EXPECT_FAILS(Try({kNoValue}, {x}), "there is no value -1");
  EXPECT_FAILS(Try({x}, {Input("ids", {2}, DType::kInt64)}), "\"ids\" is int64");
  EXPECT_FAILS(Try({Op("Mul", {x})}, {x}), "node \"weft/Mul\" (Mul)");
  EXPECT_FAILS(Try({Op("Transpose", {x}, {{"perm", std::vector<int64_t>{7}}})}, {x}), "perm");
}

}  // namespace
}  // namespace weft::testing
