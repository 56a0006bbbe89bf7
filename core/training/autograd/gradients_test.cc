// What a context computes.

#include "core/session/tests/test_device.h"
#include "core/training/autograd/test_models.h"

namespace weft::testing {
namespace {

using autograd::Context;

// y = (x w) w, with one product on each stage. At x = [1, 1] and dy = [1, 1], dw is as below.
GraphBuilder Tied() {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto w = builder.Initializer("w", Tensor::Of<float>({2, 2}, {2, 0, 0, 3}));
  const auto hidden = builder.Op("MatMul", {x, w}, {}, {.stage = 0});
  builder.Output("y", builder.Op("MatMul", {hidden, w}, {}, {.stage = 1}));
  return builder;
}
const NamedFloats& TiedGradients() {
  static const NamedFloats gradients = {{"w", {4, 5, 5, 6}}};
  return gradients;
}

TEST_P(ClusterTest, CuttingAModelDoesNotChangeItsGradients) {
  std::vector<NamedFloats> gradients;
  for (const int workers : {1, 2}) {
    const Session session = Trainable(Perceptron(24), MakeCluster(workers));
    const Context context;
    const Buffer y = Record(context, session, Noise({5, 24}, 3));
    ASSERT_OK(context.Backward({y}, {Noise({5, 24}, 4)}));
    gradients.push_back(GradientsOf(context, session));
    EXPECT_EQ(context.Gradients(session)->at("w2").worker(), workers - 1);
    // Outside a context it is an ordinary session.
    EXPECT_EQ(First(session.Run({{"x", Noise({5, 24}, 3)}})), Fetch(y));
  }
  EXPECT_EQ(gradients[0].size(), 2);
  EXPECT_EQ(gradients[0], gradients[1]);
}

TEST_P(ClusterTest, ATiedWeightsOwnerSumsItsGradients) {
  const Session session = Trainable(Tied(), MakeCluster(2));
  const Context context;
  ASSERT_OK(context.Backward({Record(context, session, Row({1, 1}))}, {Row({1, 1})}));
  EXPECT_EQ(GradientsOf(context, session), TiedGradients());
  EXPECT_EQ(context.Gradients(session)->at("w").worker(), 0);
  ASSERT_OK_AND_ASSIGN(const std::vector<EdgeStats> edges, session.edge_stats());
  int forward = 0;
  int backward = 0;
  for (const EdgeStats& edge : edges) (edge.from == 0 ? forward : backward) += edge.tensors;
  EXPECT_EQ(forward, 1) << "the weight itself must not travel";
  EXPECT_EQ(backward, 2);
}

TEST_P(ClusterTest, APassFlowsThroughSessionsOnDifferentWorkers) {
  const Cluster cluster = MakeCluster(2);
  const Session first = TrainableOn(0, Diagonal(2, 3), cluster);
  const Session frozen = TrainableOn(1, Diagonal(10, 10), cluster, {.freeze = {"w"}});
  const Session last = TrainableOn(1, Diagonal(5, 7), cluster);
  const Context context;
  const Buffer y =
      Record(context, last, Record(context, frozen, Record(context, first, Row({1, 2}))));
  ASSERT_OK(context.Backward({y}, {cluster.TransferToServer(Row({1, 1}), 0).value()}));
  EXPECT_EQ(GradientsOf(context, last), (NamedFloats{{"w", {20, 20, 60, 60}}}));
  EXPECT_EQ(GradientsOf(context, frozen), NamedFloats());
  EXPECT_EQ(GradientsOf(context, first), (NamedFloats{{"w", {50, 70, 100, 140}}}));
}

TEST_P(ClusterTest, OneSessionMayRunTwiceInAPass) {
  const Session session = Trainable(Diagonal(2, 3), MakeCluster(1));
  const Context context;
  const Buffer y = Record(context, session, Record(context, session, Row({1, 1})));
  ASSERT_OK(context.Backward({y}, {Row({1, 1})}));
  EXPECT_EQ(GradientsOf(context, session), TiedGradients());
}

TEST_P(ClusterTest, AnOutputThatFansOutGetsTheSumOfItsGradients) {
  const Cluster cluster = MakeCluster(2);
  const Session trunk = TrainableOn(0, Diagonal(1, 1), cluster);
  const Session left = TrainableOn(0, Diagonal(2, 3), cluster);
  const Session right = TrainableOn(1, Diagonal(20, 30), cluster);
  const Context context;
  const Buffer hidden = Record(context, trunk, Row({1, 2}));
  Record(context, right, hidden);  // Nothing flows back through this one.
  ASSERT_OK(
      context.Backward({Record(context, left, hidden), Record(context, right, hidden), hidden},
                       {Row({1, 1}), Row({1, 1}), Row({100, 100})}));
  EXPECT_EQ(GradientsOf(context, trunk), (NamedFloats{{"w", {122, 133, 244, 266}}}));
  EXPECT_EQ(GradientsOf(context, right), (NamedFloats{{"w", {1, 1, 2, 2}}}));
}

TEST_P(ClusterTest, AnUnusedOutputAddsNothingEvenWhereItsSlopeIsInfinite) {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto identity = [] { return Tensor::Of<float>({2, 2}, {1, 0, 0, 1}); };
  const auto hidden =
      builder.Op("MatMul", {x, builder.Initializer("w", identity())}, {}, {.stage = 0});
  const auto root = builder.Op("Sqrt", {hidden}, {}, {.stage = 1});
  builder.Output("y", hidden);
  builder.Output("z", builder.Op("MatMul", {root, builder.Initializer("head", identity())}));
  builder.Output("size", builder.Op("Shape", {hidden}));
  const Session session = Trainable(builder, MakeCluster(2));
  const Context context;
  ASSERT_OK(context.Backward({Record(context, session, Row({0, 4}))}, {Row({1, 2})}));
  EXPECT_EQ(GradientsOf(context, session), (NamedFloats{{"w", {0, 0, 4, 8}}}));

  const Context other;
  const Context::Scope scope(other);
  ASSERT_OK_AND_ASSIGN(const auto outputs, session.RunAsync({{"x", Row({1, 4})}}));
  ASSERT_OK(other.Backward({outputs[1]}, {Row({2, 4})}));
  EXPECT_EQ(GradientsOf(other, session),
            (NamedFloats{{"head", {2, 4, 4, 8}}, {"w", {1, 1, 4, 4}}}));
}

TEST_P(ClusterTest, AnUnusedPartOfASplitGetsZeros) {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto product = builder.Op("MatMul", {x, builder.Initializer("w", Noise({2, 2}, 1))});
  const auto parts = builder.OpWithOutputs(2, "Split", {product},
                                           {{"axis", int64_t{1}}, {"num_outputs", int64_t{2}}});
  builder.Output("y", parts[0]);
  builder.Output("z", parts[1]);
  const Session session = Trainable(builder, MakeCluster(1));
  const Context context;
  ASSERT_OK(context.Backward({Record(context, session, Row({1, 2}))}, {Row({3})}));
  EXPECT_EQ(GradientsOf(context, session), (NamedFloats{{"w", {3, 0, 6, 0}}}));
}

TEST_P(ClusterTest, PassesAddUpAndLeaveEarlierGradientsAlone) {
  const Session session = Trainable(Diagonal(2, 3), MakeCluster(1));
  const Context context;
  const Buffer y = Record(context, session, Row({1, 2}));
  ASSERT_OK(context.Backward({y}, {Row({1, 1})}));
  const Buffer earlier = context.Gradients(session)->at("w");
  EXPECT_FAILS(context.Backward({y}, {Row({1, 1})}), "earlier Backward", "freed its activations");
  ASSERT_OK(context.Backward({Record(context, session, Row({10, 20}))}, {Row({1, 1})}));
  EXPECT_EQ(GradientsOf(context, session), (NamedFloats{{"w", {11, 11, 22, 22}}}));
  context.Release();
  EXPECT_EQ(Fetch(earlier), (Floats{1, 1, 2, 2}));
}

TEST_P(ClusterTest, VariablesActivationsAndGradientsStayOnTheGpu) {
  GraphBuilder builder;
  auto value = builder.Input("x", DType::kFloat32, {1, 2});
  value = builder.Op("Mul", {value, builder.Initializer("w1", Row({2, 3}))}, {}, {.stage = 0});
  value = builder.Op("Mul", {value, builder.Initializer("w2", Row({5, 7}))}, {}, {.stage = 1});
  builder.Output("y", value);
  const Cluster cluster = MakeCluster(2, {.device = kTestDevice});
  const Session session = Trainable(builder, cluster, {.train = {"w*"}});
  EXPECT_TRUE(session.plan().stages[1].copies.empty());
  const uint64_t variables = StatsOf(cluster, 1).device_bytes_in_use;
  EXPECT_GT(variables, 0);

  const Context context;
  for (int pass = 0; pass < 2; ++pass) {
    ASSERT_OK(Record(context, session, Row({0, 0})).ready().Await());
    ASSERT_OK(context.Backward({Record(context, session, Row({1, 2}))}, {Row({1, 1})}));
  }
  // Two activations that no Backward has used, and a gradient, each the size of the variable.
  EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, 1).device_bytes_in_use == 4 * variables; }));
  EXPECT_EQ(GradientsOf(context, session), (NamedFloats{{"w1", {10, 28}}, {"w2", {4, 12}}}));
}

TEST_P(ClusterTest, BadArgumentsToBackwardLoseNothing) {
  const Cluster cluster = MakeCluster(1);
  const Session session = Trainable(Diagonal(2, 3), cluster);
  const Context context;
  const Buffer y = Record(context, session, Row({1, 2}));
  ASSERT_OK(y.ready().Await());
  EXPECT_FAILS(context.Backward({y}, {}), "one gradient for each root");
  EXPECT_FAILS(context.Backward({y}, {Tensor()}), "null");
  EXPECT_FAILS(context.Backward({y}, {Filled({3, 2}, 1)}), "\"y\"", "[3,2]", "[1,2]");
  EXPECT_FAILS(context.Backward({y}, {MakeCluster(1).TransferToServer(Row({1, 1})).value()}),
               "another cluster");
  EXPECT_FAILS(Context().Backward({y}, {Row({1, 1})}), "root 0", "not an output");
  EXPECT_FAILS(context.Gradients(Load(Diagonal(2, 3), cluster)), "not made trainable");
  EXPECT_EQ(GradientsOf(context, session), NamedFloats());
  ASSERT_OK(context.Backward({y}, {Row({1, 1})}));
  EXPECT_EQ(GradientsOf(context, session), (NamedFloats{{"w", {1, 1, 2, 2}}}));
}

TEST_P(ClusterTest, ABackwardPassThatFailsSpoilsOnlyItsOwnContext) {
  const Cluster cluster = MakeCluster(2);
  const Session session = Trainable(Tied(), cluster);
  const Buffer wrong = cluster.TransferToServer(Filled({3, 2}, 1)).value();
  const Context context;
  EXPECT_FAILS(context.Backward({Record(context, session, Row({1, 1}))}, {wrong}), "\"y\"",
               "[3,2]");
  EXPECT_FAILS(context.Gradients(session), "incomplete", "[3,2]");

  const Context fanned;
  const Buffer y = Record(fanned, session, Row({1, 1}));
  EXPECT_FAILS(fanned.Backward({y, y}, {wrong, Row({1, 1})}), "[3,2]", "[1,2]");

  const Context misfed;
  const Buffer failed = Record(misfed, session, cluster.TransferToServer(Row({1, 2, 3})).value());
  EXPECT_FAILS(misfed.Backward({failed}, {Row({1, 1})}), "input \"x\"", "[1,3]");

  const Context fresh;
  ASSERT_OK(fresh.Backward({Record(fresh, session, Row({1, 1}))}, {Row({1, 1})}));
  EXPECT_EQ(GradientsOf(fresh, session), TiedGradients());
}

TEST_P(ClusterTest, WhatCannotTrainIsRefusedAtLoad) {
  const Cluster cluster = MakeCluster(2);
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto product = builder.Op("MatMul", {x, builder.Initializer("w", Noise({2, 2}, 1))});
  builder.Output("y", Gate().Hold(builder, product, 0));
  EXPECT_FAILS(autograd::CreateSession(builder.Build(TestKernels()).value(), cluster), "test.Gate",
               "no gradient");
  EXPECT_FAILS(autograd::CreateSession(Diagonal(1, 1).Build().value(), cluster, {.replicas = 2}),
               "Trainer");
}

}  // namespace
}  // namespace weft::testing
