// Each fusion fires, changes no result, and leaves near misses alone.

#include <cmath>
#include <limits>
#include <numbers>

#include "core/base/thread_pool.h"
#include "core/graph/rewrite/optimize.h"
#include "core/kernels/dnn/testing.h"

namespace weft::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Graph Optimized(Graph graph) {
  EXPECT_OK(Optimize(graph, CatalogOf(BuiltinKernels())));
  EXPECT_OK(graph.Validate());
  return graph;
}

// Checks that optimising keeps every output, and returns the operators that it leaves. Those of the
// internal domain have a star.
std::string Fuse(const TestGraph& g) {
  ThreadPool pool(2, "test");
  const ScopedTeam team(&pool);
  const Graph graph = Optimized(g.graph);
  const auto expected = EvaluateGraph(BuiltinKernels(), g.graph, g.feeds);
  const auto actual = EvaluateGraph(BuiltinKernels(), graph, g.feeds);
  if (!expected.ok()) return "the original fails: " + expected.status().ToString();
  if (!actual.ok()) return actual.status().ToString();
  for (size_t i = 0; i < expected->size(); ++i) {
    EXPECT_TRUE(Equals((*actual)[i], (*expected)[i], 5e-5)) << "output " << i;
  }
  std::string ops;
  for (const Node& node : graph.nodes) {
    absl::StrAppend(&ops, ops.empty() ? "" : " ", node.domain.empty() ? "" : "*", node.op);
  }
  return ops;
}

bool Has(std::string_view ops, std::string_view op) { return ops.find(op) != ops.npos; }

ValueId ErfGelu(TestGraph& g, ValueId x, ValueId half, float root = std::numbers::sqrt2_v<float>) {
  const ValueId gate = g("Add", {g("Erf", {g("Div", {x, g.Scalar(root)})}), g.Scalar(1)});
  return g("Mul", {g("Mul", {x, gate}), half});
}

ValueId TanhGelu(TestGraph& g, ValueId x, ValueId cube) {
  const ValueId sum = g("Add", {x, g("Mul", {cube, g.Scalar(0.044715f)})});
  const ValueId gate = g("Add", {g.Scalar(1), g("Tanh", {g("Mul", {g.Scalar(0.7978846f), sum})})});
  return g("Mul", {g("Mul", {x, g.Scalar(0.5)}), gate});
}

TEST(GeluFusionTest, FindsEachSpelling) {
  TestGraph g;
  const ValueId x = g.Input({3, 40});
  const ValueId y = g.Input({7});
  g.Output(ErfGelu(g, x, g.Scalar(0.5)));
  g.Output(TanhGelu(g, x, g("Pow", {x, g.Scalar(3)})));
  g.Output(TanhGelu(g, y, g("Mul", {y, g("Mul", {y, y})})));
  EXPECT_EQ(Fuse(g), "Gelu Gelu Gelu");
}

TEST(GeluFusionTest, LeavesNearMisses) {
  TestGraph g;
  const auto input = [&] { return g.Input({5}); };
  g.Output(ErfGelu(g, input(), g.Scalar(0.51f)));
  g.Output(ErfGelu(g, input(), g.Scalar(0.5), /*root=*/1.41f));
  g.Output(ErfGelu(g, input(), g.Constant(Floats({1, 1}, {0.5}))));  // Raises the rank.
  g.Output(TanhGelu(g, input(), g("Pow", {input(), g.Scalar(3)})));
  const ValueId x = input();
  g.Output(TanhGelu(g, x, g("Pow", {x, g.Scalar(2)})));
  EXPECT_FALSE(Has(Fuse(g), "Gelu"));
}

ValueId LayerNorm(TestGraph& g, ValueId x, const Shape& parameters, int64_t axis = -1,
                  int64_t keep = 1) {
  const auto mean = [&](ValueId v) {
    return g.opset < 18 ? g("ReduceMean", {v}, {{"axes", IntList{axis}}, {"keepdims", keep}})
                        : g("ReduceMean", {v, g.Constant(List({axis}))}, {{"keepdims", keep}});
  };
  const ValueId d = g("Sub", {x, mean(x)});
  const ValueId root = g("Sqrt", {g("Add", {mean(g("Pow", {d, g.Scalar(2)})), g.Scalar(0.01f)})});
  return g("Add", {g("Mul", {g("Div", {d, root}), g.Weight(parameters)}), g.Weight(parameters)});
}

TEST(LayerNormFusionTest, FiresForAnyShapeThatBroadcasts) {
  for (const int opset : {11, 20}) {
    const Shape cases[][2] = {{{2, 3, 20}, {20}}, {{3, 1}, {4}}, {{3, 4}, {1}}, {{0, 4}, {4}}};
    for (const auto& [input, parameters] : cases) {
      TestGraph g{.opset = opset};
      g.Output(LayerNorm(g, g.Input(input), parameters));
      EXPECT_EQ(Fuse(g), "*LayerNormalization");
    }
  }
}

TEST(LayerNormFusionTest, LeavesNearMisses) {
  TestGraph g;
  g.Output(LayerNorm(g, g.Input({4, 4}), {4}, /*axis=*/0));
  g.Output(LayerNorm(g, g.Input({4, 4}), {4}, /*axis=*/-1, /*keep=*/0));
  g.Output(LayerNorm(g, g.Input({4, 4, 4}), {4}, /*axis=*/1));
  EXPECT_FALSE(Has(Fuse(g), "LayerNormalization"));
}

TEST(RmsNormFusionTest, FindsEachSpellingAndLeavesNearMisses) {
  TestGraph g;
  const auto root = [&](ValueId x, int64_t axis = -1) {
    const ValueId axes = g.Constant(Tensor::Of<int64_t>({1}, {axis}));
    const ValueId mean = g("ReduceMean", {g("Pow", {x, g.Scalar(2)}), axes});
    return g("Sqrt", {g("Add", {mean, g.Scalar(0.01f)})});
  };
  const auto input = [&](const Shape& shape) {
    const ValueId x = g.Input(shape);
    g.graph.values[x].shape.emplace(shape.begin(), shape.end());
    return x;
  };
  const auto scale = [&](ValueId y) { g.Output(g("Mul", {g.Weight({4}), y})); };
  ValueId x = input({3, 4});
  scale(g("Div", {x, root(x)}));
  x = input({2, 3, 4});
  scale(g("Mul", {x, g("Reciprocal", {root(x)})}));
  x = input({0, 4});
  scale(g("Cast", {g("Mul", {g("Div", {g.Scalar(1), root(x)}), x})}, {{"to", 1}}));
  EXPECT_EQ(Fuse(g), "RMSNormalization RMSNormalization RMSNormalization");

  g = {};
  x = input({4, 4});
  scale(g("Div", {x, root(x, /*axis=*/0)}));
  scale(g("Div", {x, root(input({4, 4}))}));
  scale(g("Mul", {x, g("Div", {g.Scalar(2), root(x)})}));
  x = input({3, 1});
  scale(g("Div", {x, root(x)}));
  EXPECT_FALSE(Has(Fuse(g), "RMSNormalization"));
}

TEST(ProductFusionTest, TakesBiasActivationAndAddendOfAnyShape) {
  const Shape cases[][2] = {
      {{70}, {2, 9, 70}}, {{1}, {2, 9, 70}}, {{70}, {9, 1}}, {{70}, {3, 1, 1, 70}}};
  for (const auto& [bias, addend] : cases) {
    for (const char* approximate : {"none", "tanh"}) {
      TestGraph g;
      const ValueId product = g("MatMul", {g.Input({2, 9, 20}), g.Weight({20, 70})});
      const ValueId y =
          g("Gelu", {g("Add", {g.Weight(bias), product})}, {{"approximate", approximate}});
      g.Output(g("Add", {g("Neg", {g.Input(addend)}), y}));
      EXPECT_EQ(Fuse(g), "Neg *MatMul");
    }
  }
}

TEST(ProductFusionTest, AddendMayBeTheOperand) {
  TestGraph g;
  const ValueId x = g("Neg", {g.Input({40, 150})});
  const ValueId y = g("Gemm", {x, g.Weight({150, 150}), g.Weight({150})}, {{"transB", 1}});
  g.Output(g("Add", {x, g("Relu", {y})}));
  EXPECT_EQ(Fuse(g), "Neg *Gemm");
}

TEST(ProductFusionTest, KeepsTheOrderOfStepsAndOtherReaders) {
  TestGraph g;
  const auto product = [&] { return g("MatMul", {g.Input({3, 4}), g.Weight({4, 5})}); };
  g.Output(g("Relu", {g("Add", {product(), g.Input({3, 5})})}));
  g.Output(g("Add", {g("Relu", {product()}), g.Weight({5})}));
  const ValueId watched = product();
  g.Output(watched);
  g.Output(g("Relu", {watched}));
  EXPECT_EQ(Fuse(g), "*MatMul Relu *MatMul Add MatMul Relu");
}

TEST(ProductFusionTest, ATiedEmbeddingIsHeldOnce) {
  TestGraph g;
  const ValueId table = g.Weight({100, 24});
  const ValueId x = g("Gather", {table, g.Feed(Ints({1, 3}, {7, 0, 99}))});
  g.Output(g("MatMul", {x, g("Transpose", {table}, {{"perm", IntList{1, 0}}})}));
  EXPECT_EQ(Fuse(g), "Gather *MatMul");
  EXPECT_EQ(Optimized(g.graph).weight_bytes(), g.graph.weight_bytes());
}

TEST(ProductFusionTest, LayersMayShareAWeight) {
  TestGraph g;
  const ValueId w = g.Weight({20, 20});
  const ValueId hidden =
      g("Relu", {g("Add", {g("MatMul", {g.Input({2, 3, 20}), w}), g.Weight({20})})});
  g.Output(g("MatMul", {hidden, w}));
  EXPECT_EQ(Fuse(g), "*MatMul *MatMul");
}

TEST(ProductFusionTest, ErrorsNameTheOriginalNode) {
  TestGraph g;
  g.Output(g("Relu", {g("MatMul", {g.Input({3, 9}), g.Weight({4, 5})})}));
  g.graph = Optimized(g.graph);
  EXPECT_FAILS(g.Run(), "\"MatMul0\"", "[3,9] by [4,5]");
}

TEST(ActivationFusionTest, ReluDoesNotHideNan) {
  TestGraph g;
  const Tensor x = Floats({4, 1}, {std::nanf(""), -kInfinity, kInfinity, -1});
  g.Output(g("Relu", {g("MatMul", {g.Feed(x), g.Constant(Floats({1, 1}, {1}))})}));
  g.Output(g("Relu", {g("Conv", {g.Feed(x.View({1, 1, 4})), g.Constant(Floats({1, 1, 1}, {1}))})}));
  EXPECT_EQ(Fuse(g), "*MatMul *ChannelsLast *Conv *ChannelsFirst");
}

ValueId Transpose(TestGraph& g, ValueId x, const IntList& order) {
  return g("Transpose", {x}, {{"perm", order}});
}

// As PyTorch exports it, from operands of shape [batch, position, head, feature].
ValueId Attention(TestGraph& g, const Shape& q, const Shape& kv, ValueId mask, float if_nan = 0) {
  const ValueId query = g("Mul", {Transpose(g, g.Input(q), {0, 2, 1, 3}), g.Scalar(0.7f)});
  const ValueId key = g("Mul", {g.Scalar(0.6f), Transpose(g, g.Input(kv), {0, 2, 3, 1})});
  const ValueId p = g("Softmax", {g("Add", {g("MatMul", {query, key}), mask})});
  const ValueId guarded = g("Where", {g("IsNaN", {p}), g.Constant(Floats({1}, {if_nan})), p});
  const ValueId value = Transpose(g, g.Input(kv), {0, 2, 1, 3});
  return Transpose(g, g("MatMul", {guarded, value}), {0, 2, 1, 3});
}

TEST(AttentionFusionTest, FiresForAnyShapeThatBroadcasts) {
  const Shape cases[][3] = {
      {{2, 5, 3, 8}, {2, 7, 3, 8}, {2, 1, 5, 7}},
      {{1, 131, 2, 4}, {1, 140, 2, 4}, {131, 140}},  // Several blocks of queries.
      {{2, 5, 3, 8}, {1, 7, 1, 8}, {7}},             // Heads share their keys.
      {{1, 1, 1, 1}, {1, 1, 1, 1}, {1}},
      {{2, 1, 3, 1}, {2, 4, 3, 1}, {4}},
      {{2, 5, 3, 8}, {2, 7, 3, 8}, {5, 1}},
      {{1, 1, 3, 8}, {1, 7, 3, 8}, {4, 1, 6, 7}},  // The mask is larger than the scores.
      {{2, 0, 3, 8}, {2, 7, 3, 8}, {}},
      {{2, 5, 3, 8}, {2, 0, 3, 8}, {0}},
  };
  for (const auto& [q, kv, mask] : cases) {
    SCOPED_TRACE(FormatShape(q) + FormatShape(kv) + FormatShape(mask));
    TestGraph g;
    g.Output(Attention(g, q, kv, g.Input(mask)));
    EXPECT_EQ(Fuse(g), "*Attention");
  }
}

TEST(AttentionFusionTest, RowsThatAreMaskedThroughout) {
  const Tensor mask = Floats({2, 2}, {0, -kInfinity, -kInfinity, -kInfinity});
  TestGraph g;
  g.Output(Attention(g, {1, 2, 3, 4}, {1, 2, 3, 4}, g.Feed(mask)));
  const ValueId scores = g("MatMul", {g.Input({2, 3}), g.Input({3, 2})});
  g.Output(g("MatMul", {g("Softmax", {g("Add", {g.Feed(mask), scores})}), g.Input({2, 3})}));
  EXPECT_EQ(Fuse(g), "*Attention *Attention");
}

TEST(AttentionFusionTest, KeepsTheSoftmaxAxisOfEachOpset) {
  for (const int opset : {11, 13}) {
    for (const int64_t axis : {1, 2}) {
      TestGraph g{.opset = opset};
      const ValueId product = g("MatMul", {g.Input({2, 3, 4}), g.Input({2, 4, 5})});
      const ValueId p = g("Softmax", {g("Div", {product, g.Scalar(2)})}, {{"axis", axis}});
      g.Output(g("MatMul", {p, g.Input({5})}));
      g.Output(g("MatMul", {g("Softmax", {g("MatMul", {g.Input({2, 3, 4}), g.Input({4, 5})})},
                              {{"axis", axis}}),
                            g.Input({5, 2})}));
      EXPECT_EQ(Fuse(g), "*Attention *Attention");
    }
  }
}

TEST(AttentionFusionTest, TakesOnnxRuntimesFusedProduct) {
  const auto fuse = [](const Attributes& attributes, bool permutes_keys = false) {
    TestGraph g;
    ValueId keys = g.Input({4, 4, 4});
    if (permutes_keys) keys = g("Transpose", {keys}, {{"perm", IntList{1, 0, 2}}});
    g.graph.values[keys].shape = std::vector<Dim>(3);
    const ValueId scores = g("FusedMatMul", {g.Input({4, 4, 4}), keys}, attributes);
    g.graph.nodes.back().domain = "com.microsoft";
    g.graph.nodes.back().opset = 1;
    g.Output(g("MatMul", {g("Softmax", {g("Add", {scores, g.Input({4})})}), g.Input({4, 4, 2})}));
    return Fuse(g);
  };
  EXPECT_EQ(fuse({{"alpha", 0.25f}}), "*Attention");
  EXPECT_EQ(fuse({{"alpha", 0.25f}, {"transB", 1}}), "*Attention");
  EXPECT_EQ(fuse({{"transB", 1}}, /*permutes_keys=*/true), "*Attention");
  for (const char* flag : {"transA", "transBatchA", "transBatchB"}) {
    EXPECT_TRUE(Has(fuse({{flag, 1}}), "FusedMatMul")) << flag;
  }
}

TEST(AttentionFusionTest, LeavesNearMisses) {
  TestGraph g;
  g.Output(Attention(g, {1, 2, 3, 4}, {1, 2, 3, 4}, g.Input({2}), /*if_nan=*/1));
  const auto scores = [&] { return g("MatMul", {g.Input({2, 3}), g.Input({3, 2})}); };
  const ValueId watched = g("Softmax", {scores()});
  g.Output(watched);
  g.Output(g("MatMul", {watched, g.Input({2, 3})}));
  g.Output(g("MatMul", {g("Softmax", {g("Div", {g.Scalar(2), scores()})}), g.Input({2, 3})}));
  g.Output(g("MatMul", {g.Input({3, 2}), g("Softmax", {scores()})}));
  EXPECT_FALSE(Has(Fuse(g), "Attention"));
}

ValueId Conv(TestGraph& g, ValueId x, int64_t channels, int64_t filters) {
  return g("Conv", {x, g.Weight({filters, channels, 3, 3})}, {{"pads", IntList{1, 1, 1, 1}}});
}

ValueId BatchNorm(TestGraph& g, ValueId x, int64_t channels) {
  const auto weight = [&] { return g.Weight({channels}); };
  const ValueId variance = g.Constant(RandomFloats({channels}, g.random, 4, 9));
  return g("BatchNormalization", {x, weight(), weight(), weight(), variance});
}

TEST(ConvFusionTest, AResidualNetworkChangesLayoutOnlyAtItsEnds) {
  TestGraph g;
  const ValueId stem = g("Relu", {BatchNorm(g, Conv(g, g.Input({2, 3, 9, 8}), 3, 20), 20)});
  const ValueId x = g("MaxPool", {stem}, {{"kernel_shape", IntList{2, 3}}});
  const ValueId branch = BatchNorm(g, Conv(g, g("Relu", {Conv(g, x, 20, 4)}), 4, 20), 20);
  g.Output(g("GlobalAveragePool", {g("Relu", {g("Add", {x, branch})})}));
  EXPECT_EQ(Fuse(g), "*ChannelsLast *Conv *MaxPool *Conv *Conv *GlobalAveragePool *ChannelsFirst");
}

TEST(ConvFusionTest, OtherReadersGetThePlainLayout) {
  TestGraph g;
  const ValueId x = Conv(g, g.Input({1, 2, 4, 5}), 2, 3);
  g.Output(x);
  g.Output(g("Softmax", {g("Relu", {x})}));
  g.Output(BatchNorm(g, x, 3));
  EXPECT_EQ(Fuse(g),
            "*ChannelsLast *Conv *ChannelsFirst Relu *ChannelsFirst Softmax BatchNormalization");
}

TEST(ConvFusionTest, AddendsOfEveryKind) {
  TestGraph g;
  const auto conv = [&](Shape shape) { return Conv(g, g.Input(std::move(shape)), 3, 3); };
  const ValueId ranked = g.Input({2, 3, 3, 3});
  g.graph.values[ranked].shape.emplace(4);
  g.Output(g("Relu", {g("Add", {conv({2, 3, 3, 3}), ranked})}));
  g.Output(g("Relu", {g("Add", {conv({1, 3, 1, 1}), conv({2, 3, 4, 5})})}));
  g.Output(g("Add", {conv({0, 3, 3, 3}), conv({0, 3, 3, 3})}));
  const ValueId x = conv({1, 3, 6, 6});
  g.Output(g("Add", {x, Conv(g, x, 3, 3)}));
  EXPECT_FALSE(Has(Fuse(g), "Add"));

  // These would meet the wrong axes if the channels were last.
  g.Output(g("Add", {conv({2, 3, 3, 3}), g.Input({3, 3})}));
  g.Output(g("Mul", {conv({2, 3, 3, 3}), g.Weight({3, 1, 1})}));
  g.Output(g("Add", {g("Relu", {conv({2, 3, 3, 3})}), g("Relu", {conv({2, 3, 3, 3})})}));
  EXPECT_TRUE(Has(Fuse(g), "*ChannelsFirst Add"));
}

TEST(ConvFusionTest, BranchesJoinWithTheChannelsLast) {
  TestGraph g;
  const ValueId x = g.Input({1, 2, 4, 5});
  const ValueId clipped = g("Clip", {Conv(g, x, 2, 3), g.Scalar(0), g.Scalar(1)});
  const ValueId joined = g("Concat", {clipped, Conv(g, x, 2, 4)}, {{"axis", 1}});
  g.Output(g("Concat", {joined, joined}, {{"axis", 2}}));
  EXPECT_EQ(Fuse(g), "*ChannelsLast *Conv Clip *Conv Concat *ChannelsFirst Concat");
}

TEST(ConvFusionTest, ErrorsShowTheModelsShapes) {
  TestGraph g;
  g.Output(g("Relu", {Conv(g, g.Input({1, 2, 4, 5}), 3, 3)}));
  g.graph = Optimized(g.graph);
  EXPECT_FAILS(g.Run(), "\"Conv0\"", "[1,2,4,5] has 2 channels");
}

}  // namespace
}  // namespace weft::testing
