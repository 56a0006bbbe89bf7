// What a Trainer refuses, and what a failed step leaves.

#include <signal.h>

#include <atomic>
#include <cmath>
#include <functional>
#include <future>

#include "absl/time/clock.h"
#include "core/graph/graph.h"
#include "core/kernels/training/ops.h"
#include "core/session/tests/cluster_fixture.h"
#include "core/training/trainer_testing.h"

namespace weft::testing {
namespace {

class TrainerFailureTest : public ClusterTest {};

INSTANTIATE_TEST_SUITE_P(Threads, TrainerFailureTest,
                         ::testing::Values(ClusterKind{false, "inproc"}),
                         ::testing::PrintToStringParamName());

class TrainerProcessTest : public ClusterTest {};

INSTANTIATE_TEST_SUITE_P(Processes, TrainerProcessTest,
                         ::testing::Values(ClusterKind{true, "shm"}, ClusterKind{true, "tcp"},
                                           ClusterKind{true, "grpc"}),
                         ::testing::PrintToStringParamName());

const NetOptions kTwoStages = {.stages = {0, 1, 1}};

// y = op(x * w), where x is held at `gate` if there is one, and w starts as `weights`.
Model Scaled(const std::string& op, const Tensor& weights, const Gate* gate = nullptr) {
  GraphBuilder builder;
  auto x = builder.Input("x", DType::kFloat32, {"batch", weights.size()});
  if (gate != nullptr) x = gate->Hold(builder, x, 0);
  builder.Output("y", builder.Op(op, {builder.Op("Mul", {x, builder.Initializer("w", weights)})}));
  return builder.Build(TestKernels()).value();
}

TEST_P(TrainerFailureTest, RefusesBadOptions) {
  const auto create = [](const TrainerOptions& options) { return Trainer::Create(Net(), options); };
  EXPECT_FAILS(create({.optimizer = Sgd{.lr = -1}}), "learning rate is -1");
  EXPECT_FAILS(create({.optimizer = Sgd{.momentum = NAN}}), "momentum");
  EXPECT_FAILS(create({.optimizer = AdamW{.beta2 = 1}}), "beta2 is 1", "below 1");
  EXPECT_FAILS(create({.optimizer = AdamW{.epsilon = 0}}), "epsilon is 0");
  EXPECT_FAILS(create({.max_gradient_norm = -1}), "max_gradient_norm is -1");
  EXPECT_FAILS(create({.micro_batches = -1}), "micro_batches is -1");
  EXPECT_FAILS(create({.output = "z"}), "no output \"z\"", "it has y");
  EXPECT_FAILS(create({.shared_inputs = {"z"}}), "shared_inputs", "\"z\"");
  EXPECT_FAILS(create({.micro_batches = 2, .shared_inputs = {"x"}}), "no input to split");
  EXPECT_FAILS(create({.session = {.replicas = 2}}), "2 replicas");
  EXPECT_FAILS(Trainer::Create(Scaled("Floor", Noise({2}, 0))), "nothing to train");
}

TEST_P(TrainerFailureTest, ABadBatchChangesNothing) {
  const TrainerOptions options = {.session = {.replicas = 2}, .optimizer = AdamW()};
  const Cluster cluster = MakeCluster(4);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer, Trainer::Create(Net(kTwoStages), cluster, options));
  const Tensors feeds = {{"x", Noise({4, kFeatures}, 0)}};
  const auto labels = [](int64_t last) { return Tensor::Of<int64_t>({4}, {0, 1, 2, last}); };
  EXPECT_FAILS(trainer.Step(feeds, labels(4)), "label 4 is out of range", "4 classes");
  EXPECT_FAILS(trainer.Step(feeds, labels(-1)), "label -1 is out of range");
  EXPECT_FAILS(trainer.Step(feeds, Tensor()), "needs labels");
  EXPECT_FAILS(trainer.Step(feeds, Noise({4}, 0)), "float32 [4]", "int64");
  EXPECT_FAILS(trainer.Step(feeds, labels(0).View({3})), "int64 [3]", "4 rows");
  EXPECT_FAILS(trainer.Step(feeds, labels(0).View({4, 1})), "without their last axis");
  EXPECT_FAILS(trainer.Step({}, labels(0)), "\"x\"");
  EXPECT_FAILS(trainer.Step({{"x", Noise({0, kFeatures}, 0)}}, labels(0).View({0})), "no rows");

  // Here the client is still sending micro-batches when the first one fails.
  Examples many = MakeExamples({40}, Loss::kCrossEntropy, 0);
  many.labels.mutable_values<int64_t>()[0] = 9;
  EXPECT_FAILS(trainer.Step(many.feeds, many.labels), "label 9 is out of range");

  Tensor poisoned = Noise({4, kFeatures}, 0);
  poisoned.mutable_values<float>().back() = NAN;
  const absl::Status status = trainer.Step({{"x", poisoned}}, labels(3)).status();
  EXPECT_TRUE(absl::IsOutOfRange(status)) << status;
  EXPECT_FAILS(status, "step 1", "the loss is not finite", "nothing was changed");

  const Tensor ignored = Tensor::Of<int8_t>({4}, {kIgnored, kIgnored, kIgnored, kIgnored});
  EXPECT_EQ(trainer.Step(feeds, ignored).value(), 0);
  EXPECT_EQ(trainer.Evaluate(feeds, ignored).value().count, 0);

  EXPECT_EQ(trainer.steps(), 0);
  Reference reference(options);
  ExpectTrainsAs(trainer, reference, {9});
  for (int worker = 0; worker < cluster.size(); ++worker) {
    EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, worker).contexts == 0; }));
  }
}

TEST_P(TrainerFailureTest, LossesCheckTheOutputsShape) {
  const Tensors feeds = {{"x", Noise({2, kFeatures}, 0)}};
  ASSERT_OK_AND_ASSIGN(const Trainer mse, Trainer::Create(Net(), {.loss = Loss::kMse}));
  EXPECT_FAILS(mse.Step(feeds, Noise({2, 1}, 0)), "float32 [2,1]", "float32 [2,4]");
  ASSERT_OK_AND_ASSIGN(const Trainer own, Trainer::Create(Net(), {.loss = Loss::kModel}));
  EXPECT_FAILS(own.Step(feeds, Tensor()), "float32 [2,4]", "one element");
  EXPECT_FAILS(own.Step(feeds, Noise({2}, 0)), "its own loss");
}

TEST_P(TrainerFailureTest, AGradientThatIsNotFiniteChangesNothing) {
  const Tensor weights = Tensor::Of<float>({2}, {0, 4});  // The root has no slope at 0.
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(Scaled("Sqrt", weights), {.loss = Loss::kMse}));
  EXPECT_FAILS(trainer.Step({{"x", Filled({1, 2}, 1)}}, Filled({1, 2}, 1)), "gradients",
               "not finite");
  ExpectSameBits(trainer.Parameters(), Tensors{{"w", weights}});
}

TEST_P(TrainerFailureTest, HugeLogitsAndGradientsAreFinite) {
  const Tensor weights = Tensor::Of<float>({3}, {1, -1, 0.5});
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(Scaled("Identity", weights),
                                       {.optimizer = Sgd{1}, .max_gradient_norm = std::sqrt(2.0)}));
  // The squares of these gradients overflow float32.
  ASSERT_OK_AND_ASSIGN(const double loss, trainer.Step({{"x", Filled({1, 3}, 0x1p80F)}},
                                                       Tensor::Of<int64_t>({1}, {1})));
  EXPECT_EQ(loss, 0x1p81);
  EXPECT_EQ(trainer.Parameters().value().at("w").ToVector<float>(),
            (std::vector<float>{0, 0, 0.5}));
}

TEST_P(TrainerFailureTest, ACancelledOrLateStepChangesNothing) {
  const Gate gate;
  const Tensor weights = Noise({2}, 0);
  ASSERT_OK_AND_ASSIGN(
      const Trainer trainer,
      Trainer::Create(Scaled("Tanh", weights, &gate), MakeCluster(2),
                      {.session = {.replicas = 2}, .loss = Loss::kMse, .micro_batches = 8}));
  const Tensor x = Noise({16, 2}, 1);
  const Cancellation cancellation;
  auto step = std::async(std::launch::async, [&] {
    return trainer.Step({{"x", x}}, x, {.cancellation = cancellation}).status();
  });
  EXPECT_TRUE(gate.AwaitArrival());
  cancellation.Cancel();
  EXPECT_TRUE(absl::IsCancelled(step.get()));
  EXPECT_FAILS(trainer.Step({{"x", x}}, x, {.timeout = absl::Milliseconds(20)}), "step 1",
               "did not end within");
  ExpectSameBits(trainer.Parameters(), Tensors{{"w", weights}});
  gate.Open();
  EXPECT_OK(trainer.Step({{"x", x}}, x));
}

using Check = std::function<absl::Status()>;

// Passes on to another kernel, unless a check fails first.
class Checked final : public Kernel {
 public:
  Checked(std::unique_ptr<Kernel> kernel, Check check)
      : kernel_(std::move(kernel)), check_(std::move(check)) {}

  absl::Status Compute(KernelContext& context) const override {
    const absl::Status status = check_();
    return status.ok() ? kernel_->Compute(context) : status;
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  Check check_;
};

std::shared_ptr<KernelRegistry> BeforeEachAdamWUpdate(const Check& check) {
  auto registry = std::make_shared<KernelRegistry>(BuiltinKernels());
  KernelDef update = *registry->Find(kInternalDomain, kernels::kAdamWUpdateOp, 1);
  update.create = [check, create = update.create](KernelSetup& setup) {
    return std::make_unique<Checked>(create(setup).value(), check);
  };
  registry->Register(update);
  return registry;
}

TEST_P(TrainerFailureTest, AnUpdateOutlastsItsStepsTimeout) {
  constexpr absl::Duration kTimeout = absl::Milliseconds(200);
  const auto registry = BeforeEachAdamWUpdate([=] {
    absl::SleepFor(2 * kTimeout);
    return absl::OkStatus();
  });
  ASSERT_OK_AND_ASSIGN(
      const Trainer trainer,
      Trainer::Create(Scaled("Tanh", Noise({2}, 0)), MakeCluster(1, {.kernels = registry}),
                      {.loss = Loss::kMse, .optimizer = AdamW()}));
  const Tensor x = Noise({4, 2}, 1);
  // On a busy machine the passes may be late, which changes nothing.
  EXPECT_TRUE(Eventually([&] { return trainer.Step({{"x", x}}, x, {.timeout = kTimeout}).ok(); }));
  EXPECT_EQ(trainer.steps(), 1);
}

TEST_P(TrainerFailureTest, AnInterruptedUpdateNeedsACheckpoint) {
  const auto calls_left = std::make_shared<std::atomic<int>>(0);
  const auto registry = BeforeEachAdamWUpdate([calls_left] {
    return --*calls_left == 0 ? absl::DataLossError("a fault in the kernel") : absl::OkStatus();
  });
  const TrainerOptions options = {.optimizer = AdamW()};
  ASSERT_OK_AND_ASSIGN(
      const Trainer trainer,
      Trainer::Create(Net(kTwoStages), MakeCluster(2, {.kernels = registry}), options));
  Reference reference(options);
  ExpectTrainsAs(trainer, reference, {6});
  const std::string directory = ::testing::TempDir() + "interrupted";
  ASSERT_OK(trainer.SaveCheckpoint(directory));

  *calls_left = 3;
  const auto [feeds, labels] = MakeExamples({6}, Loss::kCrossEntropy, 0);
  EXPECT_FAILS(trainer.Step(feeds, labels), "update of step 4 was interrupted", "load a checkpoint",
               "a fault in the kernel");
  EXPECT_TRUE(absl::IsFailedPrecondition(trainer.Step(feeds, labels).status()));
  EXPECT_FAILS(trainer.Evaluate(feeds, labels), "load a checkpoint");
  EXPECT_FAILS(trainer.Parameters(), "load a checkpoint");
  EXPECT_FAILS(trainer.SaveCheckpoint(directory), "load a checkpoint");
  ASSERT_OK(trainer.LoadCheckpoint(directory));
  ExpectTrainsAs(trainer, reference, {6});
}

TEST_P(TrainerProcessTest, AKilledWorkerFailsTheStepByName) {
  const Gate gate;
  const Cluster cluster = MakeCluster(2);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(Scaled("Tanh", Noise({2}, 0), &gate), cluster,
                                       {.session = {.replicas = 2}, .loss = Loss::kMse}));
  const std::string directory = ::testing::TempDir() + "killed";
  ASSERT_OK(trainer.SaveCheckpoint(directory));
  const int pid = StatsOf(cluster, 1).pid;
  const Tensor x = Noise({4, 2}, 1);
  auto step = std::async(std::launch::async, [&] { return trainer.Step({{"x", x}}, x).status(); });
  EXPECT_TRUE(gate.AwaitArrival());
  EXPECT_EQ(kill(pid, SIGKILL), 0);
  EXPECT_FAILS(step.get(), "worker 1", "step 1");
  EXPECT_FAILS(trainer.Step({{"x", x}}, x), "worker 1");
  EXPECT_FAILS(trainer.LoadCheckpoint(directory), "worker 1", "make a new one");
  EXPECT_EQ(trainer.steps(), 0);
}

}  // namespace
}  // namespace weft::testing
