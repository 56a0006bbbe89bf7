#include <numeric>

#include "core/session/tests/cluster_fixture.h"
#include "core/session/tests/test_device.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;

constexpr int kWidth = 700;  // So that a row of weights does not travel with the graph.
const GraphBuilder::NodeOptions kCollective = {.domain = "tensorweft"};

Tensor Counting(const Shape& shape) {
  Tensor tensor = Tensor::Allocate(DType::kFloat32, shape).value();
  const std::span<float> values = tensor.mutable_values<float>();
  std::iota(values.begin(), values.end(), 0.0F);
  return tensor;
}

// y = x * a + |b| + w - w, where each weight is 0, 1, 2... With a test GPU, only it reads a, b is
// folded, and both sides read w.
Model Affine() {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", kWidth});
  const auto w = builder.Constant(Counting({kWidth}));
  const auto b = builder.Op("Abs", {builder.Constant(Counting({kWidth}))});
  auto y = builder.Op("Mul", {x, builder.Constant(Counting({kWidth}))}, {}, {.stage = 0});
  y = builder.Op("Add", {builder.Op("Add", {y, b}, {}, {.stage = 1}), w});
  builder.Output("y", builder.Op("Sub", {y, w}));
  return builder.Build().value();
}

void ExpectAffine(const ParallelExecutor& executor, int64_t rows) {
  const Tensor x = Counting({rows, kWidth});
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> outputs, executor.Run({{"x", x}}));
  ASSERT_EQ(outputs[0].shape(), x.shape());
  Floats expected;
  for (int64_t i = 0; i < x.size(); ++i)
    expected.push_back(static_cast<float>((i + 1) * (i % kWidth)));
  EXPECT_EQ(outputs[0].ToVector<float>(), expected);
}

TEST_P(ClusterTest, SplitsAndJoinsBatchesOfAnySize) {
  for (const char* device : {"cpu", kTestDevice}) {
    const Cluster cluster = MakeCluster(3, {.device = device});
    ASSERT_OK_AND_ASSIGN(const auto executor, ParallelExecutor::Create(Affine(), cluster));
    EXPECT_EQ(executor.replicas(), 3);
    for (const int64_t rows : {7, 3, 2, 1, 0}) ExpectAffine(executor, rows);
    // Only the first replica heard of the weights from here, and the last had rows only twice.
    EXPECT_EQ(StatsOf(cluster, 0).weight_bytes_streamed, 3 * kWidth * sizeof(float));
    EXPECT_EQ(StatsOf(cluster, 2).weight_bytes_streamed, 0);
    EXPECT_EQ(StatsOf(cluster, 2).steps_finished, 2);
  }
}

TEST_P(ClusterTest, ReplicatesEachStageOfAPipeline) {
  for (const char* device : {"cpu", kTestDevice}) {
    ASSERT_OK_AND_ASSIGN(const auto executor,
                         ParallelExecutor::Create(Affine(), MakeCluster(4, {.device = device}),
                                                  {.session = {.replicas = 2}}));
    ExpectAffine(executor, 5);
  }
}

TEST_P(ClusterTest, CollectiveNodesRunAcrossTheReplicas) {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto axes = builder.Constant(Tensor::Of<int64_t>({1}, {0}));
  const auto total = builder.Op("AllReduce", {builder.Op("ReduceSum", {x, axes})}, {}, kCollective);
  builder.Output(
      "y",
      builder.Op("Add", {builder.Op("Mul", {x, builder.Input("k", DType::kFloat32, {})}), total}));
  builder.Output("total", total);
  for (const char* device : {"cpu", kTestDevice}) {
    ASSERT_OK_AND_ASSIGN(
        const auto executor,
        ParallelExecutor::Create(builder.Build().value(), MakeCluster(3, {.device = device}),
                                 {.shared_inputs = {"k"}, .shared_outputs = {"total"}}));
    const Tensor k = Tensor::Scalar(10.0F);
    ASSERT_OK_AND_ASSIGN(auto outputs, executor.Run({{"x", Counting({4, 2})}, {"k", k}}));
    EXPECT_EQ(outputs[0].ToVector<float>(), (Floats{12, 26, 32, 46, 52, 66, 72, 86}));
    EXPECT_EQ(outputs[1].ToVector<float>(), (Floats{12, 16}));
    // Two replicas have no rows, and must still take part.
    EXPECT_EQ(First(executor.Run({{"x", Counting({1, 2})}, {"k", k}})), (Floats{0, 11}));
  }
}

TEST_P(ClusterTest, AReplicaThatFailsDoesNotLeaveTheOthersInACollective) {
  GraphBuilder builder;
  const auto index = builder.Input("index", DType::kInt64, {"batch"});
  const auto value = builder.Op("Gather", {builder.Constant(Counting({4})), index});
  builder.Output("y", builder.Op("AllReduce", {value}, {}, kCollective));
  const Cluster cluster = MakeCluster(2);
  ASSERT_OK_AND_ASSIGN(const auto executor,
                       ParallelExecutor::Create(builder.Build().value(), cluster));
  EXPECT_FAILS(executor.Run({{"index", Tensor::Of<int64_t>({2}, {1, 9})}}), "worker 1", "Gather");
  EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, 0).steps_finished == 1; }));
  EXPECT_EQ(First(executor.Run({{"index", Tensor::Of<int64_t>({2}, {1, 2})}})), (Floats{3, 3}));
}

// Adds a weight of 4 MiB.
Model Large() {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 1 << 20});
  builder.Output("y", builder.Op("Add", {x, builder.Constant(Counting({1 << 20}))}));
  return builder.Build().value();
}

TEST_P(ClusterTest, AFullDeviceFailsTheBroadcastOnEveryReplica) {
  for (const std::string device : {"cpu", kTestDevice}) {
    SCOPED_TRACE(device);
    const bool on_cpu = device == "cpu";
    const Cluster cluster = MakeCluster(3, {.memory_limit = 64 * kMiB, .device = device});
    const auto in_use = [&](int worker) {
      const WorkerStats stats = StatsOf(cluster, worker);
      return on_cpu ? stats.bytes_in_use : stats.device_bytes_in_use;
    };
    // Results stay where they were made, so those of a session on worker 1 fill its device.
    GraphBuilder builder;
    const auto x = builder.InputOfAnyShape("x", DType::kFloat32);
    builder.Output("y", builder.Op("Add", {x, x}));
    const Session filler = Load(builder, cluster, {.plan = {.pins = {{"*", 1}}}});
    std::vector<Buffer> results;
    for (uint64_t held = 4 * kMiB; held <= 56 * kMiB; held += 4 * kMiB) {
      results.push_back(filler.RunAsync({{"x", Filled({1 << 20}, 1)}}).value()[0]);
      ASSERT_OK(results.back().ready().Await());
      // The step's input may go a little after its end.
      ASSERT_TRUE(Eventually([&] { return in_use(1) == held; }));
    }

    // The weight, an input and an output.
    EXPECT_FAILS(ParallelExecutor::Create(Large(), cluster), "worker 1",
                 on_cpu ? "cpu needs 12582912 bytes" : "simulated:1 needs 12582912 bytes",
                 "but has ", " free");
    // Every replica has let go, and none had begun.
    EXPECT_TRUE(Eventually([&] { return in_use(0) + in_use(2) == 0; }));
    EXPECT_EQ(StatsOf(cluster, 0).weight_bytes_streamed, 0);

    results.clear();
    ASSERT_TRUE(Eventually([&] { return in_use(1) == 0; }));
    ASSERT_OK_AND_ASSIGN(const auto executor, ParallelExecutor::Create(Large(), cluster));
    const Floats y = First(executor.Run({{"x", Filled({3, 1 << 20}, 1)}}));
    ASSERT_EQ(y.size(), 3 << 20);
    EXPECT_EQ(y.back(), 1 << 20);
  }
}

TEST(ParallelExecutorTest, NamesAWorkerWhoseLimitIsTooLow) {
  ASSERT_OK_AND_ASSIGN(const auto roomy, Worker::Start({.threads = 1}));
  ASSERT_OK_AND_ASSIGN(const auto small, Worker::Start({.memory_limit = kMiB, .threads = 1}));
  ASSERT_OK_AND_ASSIGN(const Cluster cluster,
                       Cluster::Connect({roomy->address(), small->address()},
                                        {.connect_timeout = kPatience, .peer_timeout = kPatience}));
  const absl::Status status = ParallelExecutor::Create(Large(), cluster).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  EXPECT_FAILS(status, small->address(), "cpu needs 12582912 bytes", "has 1048576 bytes");
  ASSERT_OK_AND_ASSIGN(const auto executor, ParallelExecutor::Create(Affine(), cluster));
  ExpectAffine(executor, 3);
}

TEST(ParallelExecutorTest, RefusesValuesWithNoBatchAxis) {
  const Cluster cluster = Cluster::InProcess(2, {.threads = 1}).value();
  const auto create = [&](const char* op, std::optional<std::vector<Dim>> shape,
                          const ParallelOptions& options = {}) {
    GraphBuilder builder;
    builder.Output("y", builder.Op(op, {shape ? builder.Input("x", DType::kFloat32, *shape)
                                              : builder.InputOfAnyShape("x", DType::kFloat32)}));
    return ParallelExecutor::Create(builder.Build().value(), cluster, options);
  };
  using Dims = std::vector<Dim>;
  EXPECT_FAILS(create("Neg", Dims{4, 2}), "input \"x\"", "no batch axis", "shared_inputs");
  EXPECT_FAILS(create("ReduceSum", Dims{"n"}), "output \"y\"", "no batch axis", "shared_outputs");
  EXPECT_FAILS(create("Transpose", Dims{"n", "m"}), "output \"y\"", "no batch axis");
  EXPECT_FAILS(create("Neg", Dims{"n"}, {.shared_inputs = {"z"}}), "\"z\"", "no such input");
  EXPECT_FAILS(create("Neg", Dims{"n"}, {.shared_inputs = {"x"}}), "no input to split");
  EXPECT_FAILS(create("Neg", Dims{"n"}, {.session = {.replicas = 3}}), "3 replicas");

  // With no declared shapes, only a run can tell.
  ASSERT_OK_AND_ASSIGN(const auto executor, create("Transpose", std::nullopt));
  EXPECT_FAILS(executor.Run({{"x", Tensor::Scalar(1.0F)}}), "scalar", "no batch axis");
  EXPECT_FAILS(executor.Run({{"x", Counting({4, 3})}}), "replica 0 made float32 [3,2] from 2 rows");
  EXPECT_FAILS(executor.Run({}), "missing input");
}

TEST(ParallelExecutorTest, RefusesInputsThatDifferInRows) {
  GraphBuilder builder;
  builder.Output("y", builder.Op("Add", {builder.Input("a", DType::kFloat32, {"n"}),
                                         builder.Input("b", DType::kFloat32, {"m"})}));
  ASSERT_OK_AND_ASSIGN(
      const auto executor,
      ParallelExecutor::Create(builder.Build().value(), Cluster::InProcess(2).value()));
  EXPECT_FAILS(executor.Run({{"a", Counting({4})}, {"b", Counting({1})}}),
               "\"b\" has 1 rows, but \"a\" has 4");
}

}  // namespace
}  // namespace weft::testing
