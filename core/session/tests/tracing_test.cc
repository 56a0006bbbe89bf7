// What a Tracer sees of real workers.

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "core/session/client/cluster_state.h"
#include "core/session/tests/cluster_fixture.h"
#include "core/session/tests/test_device.h"
#include "core/session/tracing/tracer.h"

namespace weft::testing {
namespace {

using tracing::Timeline;
using tracing::Tracer;
using Span = Timeline::Span;

std::vector<Span> SpansOf(const Timeline& timeline, std::string_view op) {
  std::vector<Span> spans = timeline.spans;
  std::erase_if(spans, [&](const Span& span) { return span.op != op; });
  return spans;
}

std::vector<Timeline::Transfer> TransfersOf(const Timeline& timeline, int from, int to) {
  std::vector<Timeline::Transfer> transfers = timeline.transfers;
  std::erase_if(transfers, [&](const auto& one) { return one.from != from || one.to != to; });
  return transfers;
}

// For TwoStages: each step's events, from the client and back, follow one another.
void ExpectStepsInOrder(const Timeline& timeline, int steps) {
  const auto inputs = TransfersOf(timeline, 2, 0);
  const auto edges = TransfersOf(timeline, 0, 1);
  const auto outputs = TransfersOf(timeline, 1, 2);
  const std::vector<Span> adds = SpansOf(timeline, "Add");
  const std::vector<Span> products = SpansOf(timeline, "Mul");
  for (const size_t count :
       {inputs.size(), edges.size(), outputs.size(), adds.size(), products.size()}) {
    ASSERT_EQ(count, steps);
  }
  for (int i = 0; i < steps; ++i) {
    EXPECT_TRUE(std::ranges::is_sorted(
        std::vector{inputs[i].sent.value(), inputs[i].arrived.value(), adds[i].begin, adds[i].end,
                    edges[i].sent.value(), edges[i].arrived.value(), products[i].begin,
                    products[i].end, outputs[i].sent.value(), outputs[i].arrived.value()}));
    EXPECT_EQ(inputs[i].name, "x");
    EXPECT_EQ(outputs[i].name, "y");
    EXPECT_EQ(edges[i].step, adds[i].step);
    EXPECT_EQ(products[i].step, absl::StrCat("step ", i + 1));
  }
}

TEST_P(ClusterTest, ATraceFollowsEachStepThroughTheWorkers) {
  const Cluster cluster = MakeCluster(2);
  const Session session = Load(TwoStages(), cluster);
  // Collections fall among the steps.
  Tracer tracer(cluster, {.period = absl::Milliseconds(1)});
  constexpr int kSteps = 20;
  for (int i = 0; i < kSteps; ++i) ASSERT_OK(session.Run({{"x", Filled({1 << i % 16}, 1)}}));
  const Timeline timeline = tracer.Finish();

  ExpectStepsInOrder(timeline, kSteps);
  for (int i = 0; const Timeline::Transfer& edge : TransfersOf(timeline, 0, 1)) {
    EXPECT_EQ(edge.transport, GetParam().transport);
    EXPECT_EQ(edge.bytes, sizeof(float) << i++ % 16);
  }
  EXPECT_TRUE(timeline.omissions.empty());
  for (const Timeline::Member& member : timeline.members) EXPECT_EQ(member.clock_offset, 0);

  // Nothing is left over, or recorded meanwhile.
  ASSERT_OK(session.Run({{"x", Filled({1}, 1)}}));
  EXPECT_TRUE(Tracer(cluster).Finish().spans.empty());
}

TEST_P(ClusterTest, ATraceShowsTheKernelThatHoldsUpAStep) {
  const Cluster cluster = MakeCluster(2);
  const Gate gate;
  const Session session = Load(TwoStages(&gate), cluster);
  Tracer tracer(cluster);
  ASSERT_OK_AND_ASSIGN(const auto outputs, session.RunAsync({{"x", Filled({1}, 1)}}));
  ASSERT_TRUE(gate.AwaitArrival());
  const Timeline timeline = tracer.Finish();
  gate.Open();
  EXPECT_EQ(Fetch(outputs[0]), std::vector<float>{4});

  const std::vector<Span> held = SpansOf(timeline, "Gate");
  ASSERT_EQ(held.size(), 1);
  EXPECT_TRUE(held[0].is_unfinished);
  EXPECT_EQ(held[0].member, 1);
  EXPECT_EQ(held[0].step, "step 1");
  EXPECT_FALSE(SpansOf(timeline, "Add").at(0).is_unfinished);
}

TEST_P(ClusterTest, AWorkerHoldsOnlySoManyEvents) {
  const Cluster cluster = MakeCluster(2);
  const Session session = Load(TwoStages(), cluster);
  Tracer tracer(cluster, {.max_events = 8, .period = absl::InfiniteDuration()});
  for (int i = 0; i < 10; ++i) ASSERT_OK(session.Run({{"x", Filled({1}, 1)}}));
  const Timeline timeline = tracer.Finish();
  // Each member has four events a step.
  EXPECT_EQ(SpansOf(timeline, "Add").size(), 2);
  ASSERT_EQ(timeline.omissions.size(), 1);
  EXPECT_TRUE(absl::StrContains(timeline.omissions[0], "96 events")) << timeline.omissions[0];
}

TEST_P(ClusterTest, ATraceMarksWhatWasOnlyLaunched) {
  const Cluster cluster = MakeCluster(2, {.device = kTestDevice});
  const Session session = Load(TwoStages(), cluster);
  Tracer tracer(cluster);
  ASSERT_OK(session.Run({{"x", Filled({4}, 1)}}));
  EXPECT_EQ(SpansOf(tracer.Finish(), "Add").at(0).kind, Span::Kind::kLaunch);
}

// These need gRPC.
class ProcessTracingTest : public ClusterTest {
 protected:
  static Cluster TwoProcesses(std::vector<std::string> command = {"/proc/self/exe"}) {
    return Cluster::Local(2, {.threads = 1,
                              .connect_timeout = kPatience,
                              .peer_timeout = kPatience,
                              .worker_command = std::move(command)})
        .value();
  }
};

TEST_F(ProcessTracingTest, AlignsTheClocksOfTimeNamespaces) {
  const std::string shifted = "unshare --map-root-user --time --monotonic ";
  // Before Linux 6.1, a program that is merely executed stays outside.
  if (std::system((shifted + "1 sh -c 'test $(readlink /proc/$$/ns/time) = " +
                   "$(readlink /proc/$$/ns/time_for_children)'")
                      .c_str()) != 0) {
    GTEST_SKIP() << "this machine allows no time namespace";
  }
  // Each is ahead by its process id, in seconds.
  const Cluster cluster = TwoProcesses({"/bin/sh", "-c", "exec " + shifted + "$$ \"$0\"",
                                        std::filesystem::read_symlink("/proc/self/exe")});
  const Session session = Load(TwoStages(), cluster);
  Tracer tracer(cluster);
  constexpr int kSteps = 100;
  for (int i = 0; i < kSteps; ++i) ASSERT_OK(session.Run({{"x", Filled({4}, 1)}}));
  const Timeline timeline = tracer.Finish();

  ExpectStepsInOrder(timeline, kSteps);
  for (const int worker : {0, 1}) {
    const Timeline::Member& member = timeline.members[worker];
    const int64_t ahead = absl::ToInt64Nanoseconds(absl::Seconds(StatsOf(cluster, worker).pid));
    EXPECT_LE(std::abs(member.clock_offset - ahead), member.clock_error + 1);
  }
}

TEST_F(ProcessTracingTest, OutlivesAWorker) {
  const Cluster cluster = TwoProcesses();
  const Session session = Load(TwoStages(), cluster);
  const Feeds feeds = {{"x", Filled({4}, 1)}};
  Tracer tracer(cluster, {.period = absl::InfiniteDuration()});
  ASSERT_OK(session.Run(feeds));
  ASSERT_EQ(kill(StatsOf(cluster, 1).pid, SIGKILL), 0);
  ASSERT_TRUE(Eventually([&] { return !session.Run(feeds).ok(); }));
  const Timeline timeline = tracer.Finish();

  ASSERT_EQ(timeline.omissions.size(), 1);
  EXPECT_TRUE(absl::StrContains(timeline.omissions[0], "worker 1")) << timeline.omissions[0];
  const Timeline::Transfer input = TransfersOf(timeline, 2, 0).at(0);
  EXPECT_TRUE(input.sent && !input.arrived);
  EXPECT_FALSE(input.transport.empty());
}

TEST_F(ProcessTracingTest, GoesOnWhenTheClusterConnectsAfresh) {
  const Cluster cluster = TwoProcesses();
  const Session lost = Load(TwoStages(), cluster);
  Tracer tracer(cluster, {.period = absl::Milliseconds(1)});
  ASSERT_EQ(kill(StatsOf(cluster, 1).pid, SIGKILL), 0);
  ASSERT_TRUE(Eventually([&] { return !lost.edge_stats().ok(); }));

  const Session session = Load(TwoStages(), cluster);
  const auto epoch = internal::ClusterState::Of(cluster)->epoch();
  ASSERT_TRUE(Eventually([&] { return epoch->recorder().is_on(); }));
  ASSERT_OK(session.Run({{"x", Filled({4}, 1)}}));
  ExpectStepsInOrder(tracer.Finish(), 1);
}

TEST_F(ProcessTracingTest, SeesOnlyItsOwnClient) {
  ASSERT_OK_AND_ASSIGN(const auto worker, Worker::Start({.threads = 1}));
  const auto connect = [&](const std::string& op) {
    GraphBuilder builder;
    builder.Output(op, builder.Op(op, {builder.InputOfAnyShape("x", DType::kFloat32)}));
    return Load(builder, Cluster::Connect({worker->address()},
                                          {.connect_timeout = kPatience, .peer_timeout = kPatience})
                             .value());
  };
  const Session ours = connect("Neg");
  const Session theirs = connect("Abs");
  Tracer tracer(ours.cluster());
  Tracer other_tracer(theirs.cluster());
  for (const Session& session : {theirs, ours, theirs}) {
    ASSERT_OK(session.Run({{"x", Filled({4}, 1)}}));
  }
  const Timeline timeline = tracer.Finish();
  EXPECT_EQ(SpansOf(timeline, "Neg").size(), 1);
  EXPECT_EQ(SpansOf(timeline, "Abs").size(), 0);
  EXPECT_EQ(timeline.transfers.size(), 2);
  EXPECT_EQ(SpansOf(other_tracer.Finish(), "Abs").size(), 2);
}

}  // namespace
}  // namespace weft::testing
