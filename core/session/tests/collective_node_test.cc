// Collectives as nodes of sessions, one for each rank of a Group.

#include "core/session/tests/cluster_fixture.h"
#include "core/session/tests/test_device.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;

const GraphBuilder::NodeOptions kCollective = {.domain = "tensorweft"};

Tensor Vector(const Floats& values) { return Tensor::Of<float>({std::ssize(values)}, values); }

class CollectiveNodeTest : public ::testing::Test {
 protected:
  void Load(int ranks, const GraphBuilder& builder, const std::string& device = "") {
    ASSERT_OK_AND_ASSIGN(groups_, Group::Local(ranks, {.peer_timeout = kPatience}));
    ASSERT_OK_AND_ASSIGN(const Model model, builder.Build());
    for (const Group& group : groups_) {
      ASSERT_OK_AND_ASSIGN(Session session,
                           Session::Create(model, {.device = device, .group = group}));
      sessions_.push_back(std::move(session));
    }
  }

  // y = the sum over the ranks of 2 * x[index].
  static GraphBuilder SumOfPicks() {
    GraphBuilder builder;
    const auto picked = builder.Op("Gather", {builder.Input("x", DType::kFloat32, {"n"}),
                                              builder.Input("index", DType::kInt64, {1})});
    builder.Output("y",
                   builder.Op("AllReduce", {builder.Op("Add", {picked, picked})}, {}, kCollective));
    return builder;
  }

  absl::StatusOr<std::vector<Buffer>> Pick(int rank, int64_t index,
                                           const RunOptions& options = {}) {
    return sessions_[rank].RunAsync(
        {{"x", Vector({1, 10, 100})}, {"index", Tensor::Of<int64_t>({1}, {index})}}, options);
  }

  void ExpectRanksInStep() {
    const std::vector<Buffer> first = Pick(0, 0).value();
    EXPECT_EQ(ValuesOf(Pick(1, 2).value()[0]), Floats{202});
    EXPECT_EQ(ValuesOf(first[0]), Floats{202});
  }

  static Floats ValuesOf(const Buffer& buffer) {
    const absl::StatusOr<Tensor> value = buffer.TransferFromServer();
    EXPECT_OK(value);
    return value.ok() ? value->ToVector<float>() : Floats();
  }

  std::vector<Group> groups_;
  std::vector<Session> sessions_;
};

TEST_F(CollectiveNodeTest, ComputesEachOperator) {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {4});
  const Attributes most = {{"reduction", "max"}};
  builder.Output("broadcast", builder.Op("Broadcast", {x}, {{"root", 1}}, kCollective));
  builder.Output("all_reduce", builder.Op("AllReduce", {x}, {{"reduction", "mean"}}, kCollective));
  builder.Output("reduce", builder.Op("Reduce", {x}, {{"root", 1}}, kCollective));
  builder.Output("all_gather", builder.Op("AllGather", {x}, {}, kCollective));
  builder.Output("reduce_scatter", builder.Op("ReduceScatter", {x}, most, kCollective));
  builder.Output("all_to_all", builder.Op("AllToAll", {x}, {}, kCollective));
  builder.Output("barrier", builder.Op("Barrier", {x}, {}, kCollective));
  builder.OpWithOutputs(0, "Barrier", {}, {}, kCollective);
  ASSERT_NO_FATAL_FAILURE(Load(2, builder));
  EXPECT_EQ(sessions_[0].model().outputs()[3].shape.value().size(), 2);

  const std::vector<Floats> inputs = {{1, 8, 3, 6}, {5, 2, 7, 4}};
  const Floats both = {1, 8, 3, 6, 5, 2, 7, 4};
  const std::vector<std::vector<Floats>> expected = {
      {inputs[1], {3, 5, 5, 5}, inputs[0], both, {5, 8}, {1, 8, 5, 2}, inputs[0]},
      {inputs[1], {3, 5, 5, 5}, {6, 10, 10, 10}, both, {7, 6}, {3, 6, 7, 4}, inputs[1]}};
  std::vector<std::vector<Buffer>> results;
  for (const int rank : {0, 1}) {
    results.push_back(sessions_[rank].RunAsync({{"x", Vector(inputs[rank])}}).value());
  }
  for (const int rank : {0, 1}) {
    for (size_t i = 0; i < expected[rank].size(); ++i) {
      EXPECT_EQ(ValuesOf(results[rank][i]), expected[rank][i])
          << "rank " << rank << ", output " << i;
    }
  }
}

TEST_F(CollectiveNodeTest, IsNeitherFoldedNorPruned) {
  GraphBuilder builder;
  const auto one = builder.Constant(Vector({1}));
  builder.Output("y", builder.Op("AllReduce", {one}, {}, kCollective));
  builder.Op("AllReduce", {builder.Input("unused", DType::kFloat32, {"n"})}, {}, kCollective);
  ASSERT_NO_FATAL_FAILURE(Load(2, builder));
  const std::vector<Buffer> first = sessions_[0].RunAsync({{"unused", Vector({1})}}).value();
  EXPECT_OK(sessions_[1].Run({{"unused", Vector({1})}}));
  EXPECT_EQ(ValuesOf(first[0]), Floats{2});

  // Nothing reads its result, yet it runs, and finds that the ranks disagree.
  const std::vector<Buffer> second = sessions_[0].RunAsync({{"unused", Vector({1})}}).value();
  EXPECT_FAILS(sessions_[1].Run({{"unused", Vector({1, 2})}}), "[1]", "[2]");
  EXPECT_FAILS(second[0].ready().Await(), "[1]", "[2]");
}

TEST_F(CollectiveNodeTest, StepsOverlapAndKeepTheirPlaceAmongTheGroupsOwnCollectives) {
  ASSERT_NO_FATAL_FAILURE(Load(2, SumOfPicks(), kTestDevice));
  constexpr int kSteps = 12;
  std::vector<Buffer> results;
  std::vector<Future<>> barriers;
  // One rank starts everything before the other starts anything.
  for (const int rank : {0, 1}) {
    for (int step = 0; step < kSteps; ++step) {
      results.push_back(Pick(rank, step % 3).value()[0]);
      barriers.push_back(groups_[rank].Barrier());
    }
  }
  for (int i = 0; i < 2 * kSteps; ++i) {
    EXPECT_EQ(ValuesOf(results[i]), Floats{(Floats{4, 40, 400}[i % 3])});
  }
  EXPECT_OK(AllOf(barriers).Await());
}

TEST_F(CollectiveNodeTest, AStepThatFailsOnOneRankFailsOnTheOther) {
  ASSERT_NO_FATAL_FAILURE(Load(2, SumOfPicks()));
  // A kernel fails before the collective, and the other rank comes later.
  EXPECT_FAILS(Pick(1, 7).value()[0].ready().Await(), "Gather");
  EXPECT_FAILS(Pick(0, 0).value()[0].ready().Await(), "rank 1", "Gather");
  ExpectRanksInStep();

  // The feeds are refused, and the other rank is waiting already.
  const std::vector<Buffer> waiting = Pick(0, 0).value();
  EXPECT_FAILS(sessions_[1].Run({}), "missing inputs");
  EXPECT_FAILS(waiting[0].ready().Await(), "rank 1", "missing inputs");
  ExpectRanksInStep();
}

TEST_F(CollectiveNodeTest, AStepThatIsGivenUpOnOneRankFailsOnTheOther) {
  ASSERT_NO_FATAL_FAILURE(Load(2, SumOfPicks()));
  const Cancellation cancellation;
  cancellation.Cancel();
  const std::vector<Buffer> cancelled = Pick(0, 0, {.cancellation = cancellation}).value();
  EXPECT_TRUE(absl::IsCancelled(cancelled[0].ready().Await()));
  ASSERT_TRUE(
      Eventually([&] { return sessions_[0].cluster().Stats()->at(0).steps_finished == 1; }));
  // The other fails, unless this rank's share had left before it gave up.
  EXPECT_TRUE(Pick(1, 0).value()[0].ready().WaitFor(kPatience));
  ExpectRanksInStep();

  // A session that goes while its step waits in the collective.
  const std::vector<Buffer> abandoned = Pick(0, 0).value();
  sessions_[0].cluster().Close();
  EXPECT_FAILS(abandoned[0].ready().Await(), "closed");
  EXPECT_TRUE(Pick(1, 0).value()[0].ready().WaitFor(kPatience));
}

TEST_F(CollectiveNodeTest, RefusesWhatCannotRun) {
  const auto build = [](const char* op, Attributes attributes, std::vector<Dim> shape = {2}) {
    GraphBuilder builder;
    const auto x = builder.Input("x", DType::kFloat32, std::move(shape));
    builder.Output("y", builder.Op(op, {x}, std::move(attributes), kCollective));
    return builder.Build();
  };
  EXPECT_FAILS(build("AllReduce", {{"reduction", "avg"}}), "\"avg\"", "sum, mean, min");
  EXPECT_FAILS(build("AllReduce", {{"root", 0}}), "no attribute \"root\"");
  EXPECT_FAILS(build("Broadcast", {{"root", -1}}), "not a rank");
  EXPECT_FAILS(build("AllToAll", {}, {}), "a scalar has none");
  EXPECT_FAILS(build("Scatter", {}), "tensorweft.Scatter");

  const Model model = build("Broadcast", {{"root", 1}}).value();
  const Group alone = Group::Local(1).value()[0];
  EXPECT_FAILS(Session::Create(model), "Broadcast", "Group", "ParallelExecutor");
  EXPECT_FAILS(Session::Create(model, {.group = alone}), "root is rank 1", "last rank is 0");
  EXPECT_FAILS(Session::Create(model, Cluster::InProcess().value(), {.group = alone}),
               "no Cluster");
}

}  // namespace
}  // namespace weft::testing
