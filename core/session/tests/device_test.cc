// Sessions on workers with GPUs, whose memory faults if the host touches it.

#include "absl/strings/str_join.h"
#include "core/kernels/builtin.h"
#include "core/session/tests/cluster_fixture.h"
#include "core/session/tests/test_device.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;

std::string HostNodesOf(const Plan::Stage& stage) {
  return absl::StrJoin(stage.host_nodes, " ", [](std::string* out, const Plan::HostNode& node) {
    absl::StrAppend(out, node.op, node.is_shape_arithmetic ? "" : "!");
  });
}

std::string CopiesOf(const Plan::Stage& stage) {
  return absl::StrJoin(stage.copies, " ", [](std::string* out, const Plan::Copy& copy) {
    absl::StrAppend(out, copy.to_device ? ">" : "<", copy.value);
  });
}

// y = -(x + 1) * |w|, reshaped to its own shape, where w = -3. The GPU lacks Neg and Abs.
GraphBuilder Mixed() {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto sum = builder.Op("Add", {x, builder.Constant(Tensor::Scalar(1.0F))}, {}, {"add"});
  const auto scale = builder.Op("Abs", {builder.Constant(Tensor::Scalar(-3.0F))});
  const auto product = builder.Op("Mul", {builder.Op("Neg", {sum}, {}, {"neg"}), scale});
  const auto shape = builder.Op(
      "Mul", {builder.Op("Shape", {product}), builder.Constant(Tensor::Scalar<int64_t>(1))});
  builder.Output("y", builder.Op("Reshape", {product, shape}));
  return builder;
}

TEST_P(ClusterTest, RunsOnTheCpuWhatTheGpuLacks) {
  const Cluster cluster = MakeCluster(1, {.device = kTestDevice});
  const Session session = Load(Mixed(), cluster);
  const Feeds feeds = {{"x", Tensor::Of<float>({2, 2}, {0, 1, 2, 3})}};
  EXPECT_EQ(First(session.Run(feeds)), (Floats{-3, -6, -9, -12}));

  // A plan, which needs no device, foretells what the worker did.
  ASSERT_OK_AND_ASSIGN(const Plan forecast, session.model().MakePlan(1, 0, {}, kTestDevice));
  for (const Plan::Stage& stage : {session.plan().stages[0], forecast.stages[0]}) {
    EXPECT_TRUE(stage.device.starts_with(kTestDevice)) << stage.device;
    EXPECT_EQ(HostNodesOf(stage), "Neg! Shape Mul");
    EXPECT_EQ(CopiesOf(stage), ">x <add:0 >neg:0");
  }
  EXPECT_EQ(First(Load(Mixed(), cluster, {.optimize = false}).Run(feeds)),
            (Floats{-3, -6, -9, -12}));
}

TEST(DeviceTest, IntegersThatAKernelWantsOnTheHostNeverVisitTheGpu) {
  GraphBuilder builder;
  const auto sizes = builder.Input("sizes", DType::kInt64, {1, 2});
  const auto doubled = builder.Op("Add", {sizes, sizes});
  const auto list =
      builder.Op("Reshape", {doubled, builder.Constant(Tensor::Of<int64_t>({1}, {2}))});
  builder.Output("y", builder.Op("Reshape", {builder.Input("x", DType::kFloat32, {8}), list}));
  ASSERT_OK_AND_ASSIGN(const Plan plan, builder.Build().value().MakePlan(1, 0, {}, kTestDevice));
  EXPECT_EQ(HostNodesOf(plan.stages[0]), "Add Reshape");
  EXPECT_EQ(CopiesOf(plan.stages[0]), ">x");
}

// Its output is its input's first element, which it can read only on the host.
class FirstElement final : public Kernel {
 public:
  explicit FirstElement(DType result) : result_(result) {}

  absl::Status Compute(KernelContext& context) const override {
    const float first = context.input(0).values<float>()[0];
    context.SetOutput(0, result_ == DType::kInt64 ? Tensor::Scalar(static_cast<int64_t>(first))
                                                  : Tensor::Of<float>({1}, {first}));
    return absl::OkStatus();
  }

 private:
  DType result_;
};

TEST(DeviceTest, AKernelThatReplacesAnOnnxOperatorRunsOnTheHost) {
  const auto kernels = std::make_shared<KernelRegistry>(BuiltinKernels());
  const auto replace = [&](const char* op, DType result) {
    kernels->Register({
        .op = op,
        .create = [result](KernelSetup&) -> absl::StatusOr<std::unique_ptr<Kernel>> {
          return std::make_unique<FirstElement>(result);
        },
    });
  };
  replace("Size", DType::kInt64);
  replace("Mul", DType::kFloat32);
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"n"});
  const auto sum = builder.Op("Add", {x, x});
  builder.Output("product", builder.Op("Mul", {sum, sum}));
  builder.Output("size", builder.Op("Size", {sum}));
  ASSERT_OK_AND_ASSIGN(const Model model, builder.Build(kernels));
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model, {.device = kTestDevice}));
  ASSERT_OK_AND_ASSIGN(const auto outputs, session.Run({{"x", Tensor::Of<float>({1}, {3})}}));
  EXPECT_EQ(outputs[0].ToVector<float>(), Floats{6});
  EXPECT_EQ(outputs[1].values<int64_t>()[0], 6);

  ASSERT_OK_AND_ASSIGN(const Plan forecast, model.MakePlan(1, 0, {}, kTestDevice));
  EXPECT_EQ(HostNodesOf(forecast.stages[0]), HostNodesOf(session.plan().stages[0]));
}

TEST(DeviceTest, APlanKeepsCollectivesOnTheGpu) {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"n"});
  const auto sum =
      builder.Op("AllReduce", {builder.Op("Add", {x, x})}, {}, {.domain = "tensorweft"});
  builder.Output("y", builder.Op("Mul", {sum, sum}));
  ASSERT_OK_AND_ASSIGN(const Plan plan, builder.Build().value().MakePlan(1, 0, {}, kTestDevice));
  EXPECT_EQ(HostNodesOf(plan.stages[0]), "");
  EXPECT_EQ(CopiesOf(plan.stages[0]), ">x");
}

TEST_P(ClusterTest, SendsGpuTensorsBetweenStages) {
  const Session session = Load(TwoStages(), MakeCluster(2, {.device = kTestDevice}));
  EXPECT_EQ(CopiesOf(session.plan().stages[1]), "");
  for (const Shape& shape : {Shape{3}, Shape{3, 0}, Shape{}, Shape{300, 1000}}) {
    std::vector<Buffer> results;
    for (int i = 0; i < 8; ++i) {
      results.push_back(session.RunAsync({{"x", Filled(shape, static_cast<float>(i))}}).value()[0]);
    }
    for (int i = 0; i < 8; ++i) {
      EXPECT_EQ(Fetch(results[i]), Floats(NumElements(shape), 2.0F * static_cast<float>(i + 1)));
    }
  }
}

TEST_P(ClusterTest, BuffersPassBetweenGpusAndCpus) {
  const Cluster cluster = MakeCluster(2, {.device = kTestDevice});
  GraphBuilder doubling;
  const auto x = doubling.InputOfAnyShape("x", DType::kFloat32);
  doubling.Output("y", doubling.Op("Add", {x, x}, {}, {.stage = 1}));
  const Session stages = Load(TwoStages(), cluster);
  const Session on_gpu = Load(doubling, cluster, {.plan = {.pins = {{"*", 1}}}});
  const Session on_cpu = Load(doubling, cluster, {.plan = {.pins = {{"*", 1}}}, .device = "cpu"});
  EXPECT_EQ(on_cpu.plan().stages[1].device, "cpu");

  ASSERT_OK_AND_ASSIGN(Buffer value, cluster.TransferToServer(Filled({5000}, 1), 1));
  for (const Session* session : {&on_gpu, &on_gpu, &on_cpu, &stages, &stages, &on_cpu}) {
    value = session->RunAsync({{"x", value}}).value()[0];
  }
  EXPECT_EQ(Fetch(value), Floats(5000, 76));
}

TEST_P(ClusterTest, WeightsLiveOnTheGpuUntilTheSessionGoes) {
  const Cluster cluster = MakeCluster(1, {.device = kTestDevice});
  const Tensor weight = Filled({1 << 18}, 2);
  {
    GraphBuilder builder;
    const auto x = builder.Input("x", DType::kFloat32, {1 << 18});
    const auto w = builder.Constant(weight);
    builder.Output("y", builder.Op("Add", {builder.Op("Mul", {x, w}), w}));
    const Session session = Load(builder, cluster);
    const WorkerStats stats = StatsOf(cluster, 0);
    EXPECT_GE(stats.device_bytes_in_use, weight.byte_size());
    EXPECT_LT(stats.device_bytes_in_use, 2 * weight.byte_size());
    EXPECT_LT(stats.bytes_in_use, weight.byte_size());
    EXPECT_EQ(First(session.Run({{"x", Filled({1 << 18}, 3)}})), Floats(1 << 18, 8));
  }
  EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, 0).device_bytes_in_use == 0; }));
}

TEST_P(ClusterTest, AWeightThatBothSidesReadIsOnBoth) {
  GraphBuilder builder;
  const auto w = builder.Constant(Filled({1000}, 2));
  const auto product = builder.Op("Mul", {builder.Input("x", DType::kFloat32, {1000}), w});
  builder.Output("y", builder.Op("Sub", {product, w}));
  const Session session = Load(builder, MakeCluster(1, {.device = kTestDevice}));
  EXPECT_EQ(session.plan().stages[0].copies.size(), 2);  // The input and the product.
  EXPECT_EQ(First(session.Run({{"x", Filled({1000}, 3)}})), Floats(1000, 4));
}

TEST_P(ClusterTest, AFaultOnTheGpuFailsTheStep) {
  GraphBuilder builder;
  builder.Output("y", builder.Op("Sqrt", {builder.Input("x", DType::kFloat32, {4})}));
  const Cluster cluster = MakeCluster(1, {.device = kTestDevice});
  // Nothing is fetched, so only the step's own end can notice.
  ASSERT_OK_AND_ASSIGN(const auto outputs,
                       Load(builder, cluster).RunAsync({{"x", Filled({4}, 1)}}));
  EXPECT_FAILS(outputs[0].ready().Await(), "worker 0", "simulated:0", "illegal address");
  EXPECT_FAILS(Session::Create(builder.Build().value(), cluster), "simulated:0 cannot be used");
  EXPECT_EQ(First(Load(builder, cluster, {.device = "cpu"}).Run({{"x", Filled({4}, 9)}})),
            Floats(4, 3));
}

TEST_P(ClusterTest, WorkersTakeTheGpusInTurn) {
  const Cluster cluster = MakeCluster(kTestDeviceCount + 1, {.device = kTestDevice});
  std::vector<std::string> devices;
  ASSERT_OK_AND_ASSIGN(const std::vector<WorkerStats> workers, cluster.Stats());
  for (const WorkerStats& stats : workers) devices.push_back(stats.device);
  EXPECT_EQ(absl::StrJoin(devices, " "), "simulated:0 simulated:1 simulated:2 simulated:0");
  EXPECT_FAILS(Session::Create(TwoStages().Build().value(), cluster, {.device = "simulated:0"}),
               "to run on simulated:0", "worker 1", "has simulated:1");
}

TEST(DeviceTest, SaysWhyADeviceCannotBeUsed) {
  const Model model = Mixed().Build().value();
  for (const char* name : {"simulated:", "simulated:-1", "simulated:+1", ":0", "cpu:0", "../sim",
                           "simulated:99999999999"}) {
    EXPECT_FAILS(Session::Create(model, {.device = name}), "is not a device");
  }
  EXPECT_FAILS(Session::Create(model, {.device = "simulated:3"}),
               "the last one on this machine is simulated:2");
  EXPECT_FAILS(Session::Create(model, {.device = "tpu"}), "libweft-device-tpu.so", "not installed");
  EXPECT_FAILS(model.MakePlan(1, 0, {}, "tpu"), "libweft-device-tpu.so");
  EXPECT_FAILS(Session::Create(model, Cluster::InProcess().value(), {.device = kTestDevice}),
               "worker 0", "has no GPU");
}

}  // namespace
}  // namespace weft::testing
