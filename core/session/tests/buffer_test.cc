// Buffers that are sliced on their workers, and that are fed back as a decoder's cache is.

#include <limits>
#include <numeric>

#include "core/session/tests/cluster_fixture.h"
#include "core/session/tests/test_device.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;
using Range = Buffer::Range;

Tensor Counting(const Shape& shape) {
  Floats values(NumElements(shape));
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::Of<float>(shape, values);
}

void ExpectSlice(const Buffer& buffer, const std::vector<Buffer::Index>& indices,
                 const Shape& shape, const Floats& values) {
  ASSERT_OK_AND_ASSIGN(const Buffer part, buffer.Slice(indices));
  EXPECT_EQ(part.worker(), buffer.worker());
  ASSERT_OK_AND_ASSIGN(const Tensor tensor, part.TransferFromServer());
  EXPECT_EQ(part.shape().value(), shape);
  EXPECT_EQ(tensor.shape(), shape);
  EXPECT_EQ(tensor.ToVector<float>(), values);
}

TEST_P(ClusterTest, SlicesAsNumPyDoes) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  ASSERT_OK_AND_ASSIGN(const Buffer x, MakeCluster(2).TransferToServer(Counting({2, 3, 2}), 1));
  ExpectSlice(x, {Range(), -1}, {2, 2}, {4, 5, 10, 11});
  ExpectSlice(x, {1, 2, 0}, {}, {10});
  ExpectSlice(x, {Buffer::Ellipsis(), 1, Buffer::NewAxis()}, {2, 3, 1}, {1, 3, 5, 7, 9, 11});
  ExpectSlice(x, {0, Range{.step = -2}}, {2, 2}, {4, 5, 0, 1});
  ExpectSlice(x, {Range{.step = -1}}, {2, 3, 2}, {6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5});
  ExpectSlice(x, {Range{2, 1}}, {0, 3, 2}, {});
  ExpectSlice(x, {Range{kLeast, kMost, kMost}, Range{kMost, kLeast, kLeast}}, {1, 1, 2}, {4, 5});
  ExpectSlice(x, {}, {2, 3, 2}, Counting({12}).ToVector<float>());
}

TEST_P(ClusterTest, ABadIndexFailsOnlyItsSlice) {
  const Cluster cluster = MakeCluster(2);
  ASSERT_OK_AND_ASSIGN(const Buffer x, cluster.TransferToServer(Counting({2, 3}), 0));
  EXPECT_FAILS(x.Slice({Range{.step = 0}}), "step cannot be 0");
  EXPECT_FAILS(x.Slice({Buffer::Ellipsis(), Buffer::Ellipsis()}), "one ellipsis");
  EXPECT_FAILS(x.Slice({0, 0, 0})->shape(), "[2,3]", "3 indices");
  EXPECT_FAILS(x.Slice(std::vector<Buffer::Index>(40, Buffer::NewAxis()))->shape(), "worker 0");
  ASSERT_OK_AND_ASSIGN(const Buffer outside, x.Slice({Range(), -4}));
  EXPECT_FAILS(outside.Slice({0})->TransferFromServer(), "index -4", "axis 1", "[2,3]");
  EXPECT_FAILS(Load(TwoStages(), cluster).Run({{"x", outside}}), "input \"x\"", "index -4");
  EXPECT_EQ(Fetch(x).size(), 6);
}

TEST_P(ClusterTest, ASliceWaitsOnItsWorkerAndOnlyItCrosses) {
  const Gate gate;
  const Cluster cluster = MakeCluster(2);
  const Session session = Load(TwoStages(&gate), cluster);
  const uint64_t idle = StatsOf(cluster, 1).bytes_in_use;
  const auto last_row = [&](const RunOptions& options) {
    return session.RunAsync({{"x", Filled({256, 1024}, 1)}}, options)->front().Slice({-1}).value();
  };
  const Cancellation cancellation;
  const Buffer lost = last_row({.cancellation = cancellation});
  ASSERT_TRUE(gate.AwaitArrival());
  const Buffer row = last_row({});
  EXPECT_FALSE(row.is_ready());
  cancellation.Cancel();
  EXPECT_TRUE(absl::IsCancelled(lost.TransferFromServer().status()));
  gate.Open();
  EXPECT_EQ(Fetch(row), Floats(1024, 4));
  EXPECT_EQ(TrafficOf(cluster, 1, -1).bytes_sent, 4096);
  // The row does not keep the whole alive.
  EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, 1).bytes_in_use < idle + (64 * 1024); }));
}

TEST_P(ClusterTest, SlicesABufferOnAGpuThatLacksTheKernel) {
  const Cluster cluster = MakeCluster(2, {.device = kTestDevice});
  ASSERT_OK_AND_ASSIGN(const auto outputs,
                       Load(TwoStages(), cluster).RunAsync({{"x", Counting({2, 3})}}));
  ExpectSlice(outputs[0], {Range(), -1}, {2}, {6, 12});
  ExpectSlice(outputs[0], {Buffer::NewAxis()}, {1, 2, 3}, {2, 4, 6, 8, 10, 12});
}

// Two layers, which each append a row to a cache. The second also reads one that never changes.
GraphBuilder Decoder() {
  GraphBuilder builder;
  auto x = builder.Input("a_token", DType::kFloat32, {1, 512});
  for (const std::string layer : {"0", "1"}) {
    const auto past = builder.Input("past." + layer, DType::kFloat32, {"past", 512});
    builder.Output("present." + layer,
                   builder.Op("Concat", {past, x}, {{"axis", 0}}, {"append" + layer}));
    if (layer == "0") x = builder.Op("Neg", {x}, {}, {"between"});
  }
  const auto fixed = builder.Input("past_key_fixed", DType::kFloat32, {1, 512});
  builder.Output("y", builder.Op("Add", {x, fixed}, {}, {"head"}));
  return builder;
}

TEST_P(ClusterTest, ALoopOfStepsStaysWithItsCache) {
  const Cluster cluster = MakeCluster(4);
  const std::map<std::string, int> pins = {
      {"append0", 0}, {"between", 0}, {"append1", 1}, {"head", 1}};
  const Session session = Load(Decoder(), cluster, {.plan = {.pins = pins}, .replicas = 2});
  const auto put = [&](int64_t rows, int worker) {
    return cluster.TransferToServer(Filled({rows, 512}, 3), worker).value();
  };
  // The caches are on the second replica, and the other Buffers on the first.
  Feeds feeds = {{"a_token", put(1, 0)},
                 {"past_key_fixed", put(1, 1)},
                 {"past.0", put(0, 2)},
                 {"past.1", put(0, 3)}};
  constexpr int kSteps = 20;
  std::vector<Buffer> outputs;
  for (int step = 0; step < kSteps; ++step) {
    ASSERT_OK_AND_ASSIGN(outputs, session.RunAsync(feeds));
    EXPECT_EQ(outputs[0].worker(), 2);
    EXPECT_EQ(outputs[1].worker(), 3);
    feeds["past.0"] = outputs[0];
    feeds["past.1"] = outputs[1];
  }
  EXPECT_EQ(Fetch(outputs[1]), Floats(kSteps * size_t{512}, -3));
  EXPECT_EQ(Fetch(outputs[2]), Floats(512, 0));
  constexpr uint64_t kRow = 512 * sizeof(float);
  EXPECT_EQ(TrafficOf(cluster, 0, 2).bytes_sent, kSteps * kRow);
  EXPECT_EQ(TrafficOf(cluster, 2, 3).bytes_sent, kSteps * kRow);
  EXPECT_EQ(TrafficOf(cluster, 3, 2).bytes_sent, 0);
  EXPECT_EQ(TrafficOf(cluster, 1, 3).bytes_sent, kRow);

  // The copy goes with its original.
  feeds.clear();
  outputs.clear();
  EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, 3).resident_buffers == 0; }));
}

}  // namespace
}  // namespace weft::testing
