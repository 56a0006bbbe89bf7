// A worker that drains loses no step, takes no new one, and goes as soon as it may.

#include <future>

#include "core/session/client/cluster_state.h"
#include "core/session/status/test_workers.h"

namespace weft::testing {
namespace {

using internal::Drain;
using internal::SnapshotOf;

// Long enough for a drain that was going to end wrongly to do so.
constexpr absl::Duration kAWhile = absl::Milliseconds(50);

template <typename T>
::testing::AssertionResult IsRefused(const absl::StatusOr<T>& result) {
  if (!absl::IsUnavailable(result.status())) {
    return ::testing::AssertionFailure() << "it is not Unavailable: " << result.status();
  }
  return FailsWith(result, {"worker ", "it is shutting down", "try again"});
}

bool AwaitNotice(const Cluster& cluster) {
  const auto epoch = internal::ClusterState::Of(cluster)->epoch();
  return Eventually([&] { return !epoch->refusal().ok(); });
}

TEST(ThreadsDrain, AnIdleClientIsLetGoAtOnceWhateverItKeeps) {
  TestWorkers workers(2);
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, workers.Connect());
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(Pipeline(2), cluster));
  ASSERT_OK_AND_ASSIGN(const Buffer input, cluster.TransferToServer(Ones()));
  ASSERT_OK_AND_ASSIGN(const auto fetched, session.RunAsync({{"x", input}}));
  ASSERT_OK(fetched[0].TransferFromServer());
  ASSERT_OK(session.RunAsync({{"x", input}}));  // Its output is dropped.

  ASSERT_TRUE(Drain(workers[1]).WaitFor(kPatience));
  EXPECT_TRUE(Drain(workers[1]).is_ready());
  ASSERT_TRUE(AwaitNotice(cluster));
  EXPECT_TRUE(IsRefused(session.Run({{"x", Ones()}})));
  EXPECT_TRUE(Eventually([&] { return SnapshotOf(workers[0]).clients.empty(); }));
}

TEST(ThreadsDrain, NewClientsAreRefusedButNotObservers) {
  TestWorkers workers(2);
  EXPECT_TRUE(Drain(workers[1]).is_ready());
  EXPECT_TRUE(IsRefused(workers.Connect()));
  const auto seen = workers.Survey();
  EXPECT_FALSE(seen[0].snapshot.value().is_draining);
  EXPECT_TRUE(seen[1].snapshot.value().is_draining);
  EXPECT_EQ(seen[1].snapshot.value().clients_served, 0);
}

// Whichever stage drains: the one that runs, one that has nothing yet, or the one with the output.
TEST(ThreadsDrain, AStepInFlightEndsAndItsOutputCanBeFetched) {
  for (int draining = 0; draining < 3; ++draining) {
    const Gate gate;
    TestWorkers workers(3);
    ASSERT_OK_AND_ASSIGN(const Cluster cluster, workers.Connect());
    ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(Pipeline(3, &gate), cluster));
    ASSERT_OK_AND_ASSIGN(const auto outputs, session.RunAsync({{"x", Ones()}}));
    const Future<> drained = Drain(workers[draining]);
    ASSERT_TRUE(AwaitNotice(cluster));
    EXPECT_TRUE(IsRefused(session.RunAsync({{"x", Ones()}})));
    EXPECT_TRUE(IsRefused(cluster.TransferToServer(Ones())));
    EXPECT_TRUE(IsRefused(Session::Create(Pipeline(3), cluster)));

    gate.Open();
    ASSERT_OK(outputs[0].ready().Await());
    EXPECT_FALSE(drained.WaitFor(kAWhile));
    ASSERT_OK_AND_ASSIGN(const Tensor y, outputs[0].TransferFromServer());
    EXPECT_EQ(y.ToVector<float>(), std::vector<float>(2, -1));
    EXPECT_TRUE(drained.WaitFor(kPatience));
  }
}

TEST(ThreadsDrain, WaitsForASliceOfAnOutputUntilItIsDropped) {
  TestWorkers workers(1);
  ASSERT_OK_AND_ASSIGN(const Session session,
                       Session::Create(Pipeline(1), workers.Connect().value()));
  std::optional<Buffer> row =
      session.RunAsync({{"x", Ones()}}).value()[0].Slice({int64_t{0}}).value();
  const Future<> drained = Drain(workers[0]);
  EXPECT_FALSE(drained.WaitFor(kAWhile));
  row.reset();
  EXPECT_TRUE(drained.WaitFor(kPatience));
}

TEST(ThreadsDrain, WaitsForEveryClientUnlessItLeaves) {
  const Gate gate;
  TestWorkers workers(2);
  ASSERT_OK_AND_ASSIGN(const Cluster idle, workers.Connect());
  ASSERT_OK_AND_ASSIGN(const Cluster busy, workers.Connect());
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(Pipeline(2, &gate), busy));
  ASSERT_OK(session.RunAsync({{"x", Ones()}}));
  const Future<> drained = AllOf({Drain(workers[0]), Drain(workers[1])});
  EXPECT_TRUE(Eventually([&] { return SnapshotOf(workers[0]).clients.size() == 1; }));
  EXPECT_FALSE(drained.WaitFor(kAWhile));
  busy.Close();
  EXPECT_TRUE(drained.WaitFor(kPatience));
}

TEST(ThreadsDrain, AStepThatWaitsForAPlaceIsRefused) {
  const Gate gate;
  TestWorkers workers(1);
  ASSERT_OK_AND_ASSIGN(
      const Session session,
      Session::Create(Pipeline(1, &gate), workers.Connect({.max_steps_in_flight = 1}).value()));
  ASSERT_OK(session.RunAsync({{"x", Ones()}}));
  auto queued = std::async(std::launch::async, [&] { return session.Run({{"x", Ones()}}); });
  EXPECT_EQ(queued.wait_for(absl::ToChronoMilliseconds(kAWhile)), std::future_status::timeout);
  const Future<> drained = Drain(workers[0]);
  EXPECT_TRUE(IsRefused(queued.get()));
  gate.Open();
  EXPECT_TRUE(drained.WaitFor(kPatience));
}

// Both stages read the weight, so a step is three Dispatches: passes, update and sharing.
Model Tied(const Gate& gate) {
  GraphBuilder builder;
  const auto weight = builder.Initializer("w", Ones());
  auto x = gate.Hold(builder, builder.Input("x", DType::kFloat32, {"batch", 2}), 0);
  for (const int stage : {0, 1}) x = builder.Op("Mul", {x, weight}, {}, {.stage = stage});
  builder.Output("y", x);
  return builder.Build(TestKernels()).value();
}

TEST(ThreadsDrain, ATrainersStepGetsItsUpdate) {
  const Gate gate;
  TestWorkers workers(2);
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, workers.Connect());
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(Tied(gate), cluster, {.loss = Loss::kMse}));
  const auto step = [&] { return trainer.Step({{"x", Ones()}}, Ones()); };
  auto first = std::async(std::launch::async, step);
  EXPECT_TRUE(gate.AwaitArrival());
  const Future<> drained = Drain(workers[1]);
  EXPECT_TRUE(AwaitNotice(cluster));
  gate.Open();
  EXPECT_OK(first.get());
  EXPECT_TRUE(IsRefused(step()));
  EXPECT_EQ(trainer.steps(), 1);
  EXPECT_TRUE(drained.WaitFor(kPatience));
}

// The drain comes at whatever point of a step the threads happen to be.
TEST(ThreadsDrain, EachStepOfABusyClientSucceedsOrNeverStarts) {
  for (int round = 0; round < 20; ++round) {
    TestWorkers workers(2);
    ASSERT_OK_AND_ASSIGN(const Session session,
                         Session::Create(Pipeline(2), workers.Connect().value()));
    const auto run_until_refused = [&] {
      uint64_t steps = 0;
      absl::StatusOr<std::vector<Tensor>> outputs;
      while ((outputs = session.Run({{"x", Ones()}})).ok()) ++steps;
      EXPECT_TRUE(IsRefused(outputs));
      EXPECT_FAILS(outputs, "; step ", "could not start");
      return steps;
    };
    auto one = std::async(std::launch::async, run_until_refused);
    auto other = std::async(std::launch::async, run_until_refused);
    EXPECT_TRUE(Eventually([&] { return SnapshotOf(workers[1]).steps.succeeded > 0; }));
    EXPECT_TRUE(Drain(workers[round % 2]).WaitFor(kPatience));
    workers.Destroy(round % 2);
    const uint64_t steps = one.get() + other.get();
    const internal::StepTotals totals = SnapshotOf(workers[1 - (round % 2)]).steps;
    EXPECT_EQ(totals.succeeded, steps);
    EXPECT_EQ(totals.failed, 0);
  }
}

}  // namespace
}  // namespace weft::testing
