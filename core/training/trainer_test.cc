// What a Trainer computes, on each arrangement of workers.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <thread>
#include <tuple>

#include "core/session/tests/cluster_fixture.h"
#include "core/session/tracing/tracer.h"
#include "core/training/trainer_testing.h"

namespace weft::testing {
namespace {

const Sgd kMomentum = {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01};
const AdamW kAdamW = {.lr = 0.01, .weight_decay = 0.1};
const NetOptions kTwoStages = {.stages = {0, 1, 1}};

// For what does not depend on the transport.
class TrainerTest : public ClusterTest {
 protected:
  static void ExpectTrains(NetOptions net, TrainerOptions options, const Shape& rows,
                           const ClusterOptions& cluster = {}) {
    net.loss = options.loss;
    const int workers = (std::ranges::max(net.stages) + 1) * options.session.replicas;
    ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                         Trainer::Create(Net(net), MakeCluster(workers, cluster), options));
    Reference reference(options);
    ExpectTrainsAs(trainer, reference, rows, options.loss);
  }
};

INSTANTIATE_TEST_SUITE_P(Threads, TrainerTest, ::testing::Values(ClusterKind{false, "inproc"}),
                         ::testing::PrintToStringParamName());

// A chain of layers of the given widths, of which those from `split` on are on a second stage.
Model Chain(const std::vector<int>& widths, size_t split, const std::string& activation = "Tanh") {
  GraphBuilder builder;
  auto y = builder.Input("x", DType::kFloat32, {"batch", widths[0]});
  for (size_t i = 0; i + 1 < widths.size(); ++i) {
    const GraphBuilder::NodeOptions stage = {.stage = i < split ? 0 : 1};
    const auto w = builder.Initializer(absl::StrCat("w", i),
                                       Noise({widths[i], widths[i + 1]}, static_cast<int>(i)));
    y = builder.Op(activation, {builder.Op("MatMul", {y, w}, {}, stage)}, {}, stage);
  }
  builder.Output("y", y);
  return builder.Build().value();
}

TEST_P(ClusterTest, TrainsOnStagesAndReplicasTogether) {
  const TrainerOptions options = {
      .session = {.replicas = 2}, .optimizer = kAdamW, .max_gradient_norm = 0.2};
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(Net(kTwoStages), MakeCluster(4), options));
  Reference reference(options);
  ExpectTrainsAs(trainer, reference, {13});
}

TEST_P(TrainerTest, EveryArrangementAndOptimizerMatchesTheReference) {
  for (const NetOptions& net : {NetOptions(), kTwoStages}) {
    for (const int replicas : {1, 2}) {
      for (const Optimizer& optimizer : std::vector<Optimizer>{Sgd{0.1}, kMomentum, kAdamW}) {
        SCOPED_TRACE(absl::StrCat(net.stages[2] + 1, " x ", replicas, ", ", optimizer.index()));
        ExpectTrains(net, {.session = {.replicas = replicas}, .optimizer = optimizer}, {11});
      }
    }
  }
}

TEST_P(TrainerTest, EveryLossIsTheMeanOverTheWholeBatch) {
  for (const Loss loss : {Loss::kCrossEntropy, Loss::kMse, Loss::kModel}) {
    SCOPED_TRACE(static_cast<int>(loss));
    ExpectTrains({.is_sequence = true},
                 {.session = {.replicas = 2}, .loss = loss, .micro_batches = 2}, {7, 3});
  }
}

TEST_P(TrainerTest, TakesFewerRowsThanReplicasOrMicroBatches) {
  for (const Loss loss : {Loss::kCrossEntropy, Loss::kModel}) {
    for (const int64_t rows : {1, 2, 7}) {
      SCOPED_TRACE(rows);
      ExpectTrains({}, {.session = {.replicas = 3}, .loss = loss, .micro_batches = 4}, {rows});
    }
  }
}

TEST_P(TrainerTest, ClipsByTheNormOverAllStages) {
  const Examples examples = MakeExamples({9}, Loss::kCrossEntropy, 0);
  for (const double limit : {0.05, 100.0}) {
    const TrainerOptions options = {.optimizer = Sgd{1}, .max_gradient_norm = limit};
    ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                         Trainer::Create(Net(kTwoStages), MakeCluster(2), options));
    ASSERT_OK(trainer.Step(examples.feeds, examples.labels));
    ASSERT_OK_AND_ASSIGN(const Tensors after, trainer.Parameters());
    const Reference start(options);
    double moved = 0;
    double unclipped = 0;
    for (const auto& [name, gradient] : start.Gradients(examples)) {
      for (size_t i = 0; i < gradient.size(); ++i) {
        moved += std::pow(after.at(name).values<float>()[i] - start.weights().at(name)[i], 2);
        unclipped += gradient[i] * gradient[i];
      }
    }
    EXPECT_GT(std::sqrt(unclipped), 0.1);
    EXPECT_NEAR(std::sqrt(moved), std::min(limit, std::sqrt(unclipped)), 1e-5);
  }
}

// Long enough for several threads, blocks and rounds of an all-reduce, each with a ragged end.
TEST_P(ClusterTest, TrainsEveryElementOfALargeParameter) {
  constexpr int64_t kSize = 300'007;
  constexpr double kLimit = 1e-3;
  const Tensor start = Noise({kSize}, 0);
  const Tensor x = Noise({2, kSize}, 1);
  const Tensor labels = Noise({2, kSize}, 2);
  GraphBuilder builder;
  builder.Output("y", builder.Op("Add", {builder.Input("x", DType::kFloat32, {"batch", kSize}),
                                         builder.Initializer("w", start)}));
  std::vector<double> gradient(kSize);
  double loss = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double error =
        double{x.data<float>()[i]} + start.data<float>()[i % kSize] - labels.data<float>()[i];
    loss += error * error / (2 * kSize);
    gradient[i % kSize] += error / kSize;
  }
  const double norm =
      std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
  ASSERT_GT(norm, kLimit);

  const Cluster cluster = MakeCluster(2, {.threads = 2});
  const AdamW adam = {.lr = 1, .epsilon = 1e-6, .weight_decay = 0};
  for (const Optimizer& optimizer : std::vector<Optimizer>{Sgd{1e5, 0.9}, adam}) {
    ASSERT_OK_AND_ASSIGN(const Trainer trainer, Trainer::Create(builder.Build().value(), cluster,
                                                                {.session = {.replicas = 2},
                                                                 .loss = Loss::kMse,
                                                                 .optimizer = optimizer,
                                                                 .max_gradient_norm = kLimit}));
    ASSERT_OK_AND_ASSIGN(const double actual, trainer.Step({{"x", x}}, labels));
    EXPECT_NEAR(actual, loss, 1e-5);
    ASSERT_OK_AND_ASSIGN(const Tensors after, trainer.Parameters());
    const float* w = after.at("w").data<float>();
    double worst = 0;
    for (int64_t i = 0; i < kSize; ++i) {
      const double g = gradient[i] * kLimit / (norm + 1e-6);
      const double change = optimizer.index() == 0 ? 1e5 * g : g / (std::abs(g) + adam.epsilon);
      const double miss = std::abs(start.data<float>()[i] - change - w[i]);
      if (!(miss <= worst)) worst = std::isnan(miss) ? INFINITY : miss;
    }
    EXPECT_LT(worst, 1e-5);
  }
}

TEST_P(TrainerTest, BucketsOfAnySizeGiveTheSameSums) {
  for (const uint64_t bytes : {0, 40, 100}) {
    ExpectTrains({}, {.session = {.replicas = 2}, .micro_batches = 2, .bucket_bytes = bytes}, {9});
  }
}

TEST_P(TrainerTest, StagesThatFeedEachOtherDoNotDeadlock) {
  for (const std::vector<int>& stages : {std::vector{0, 1, 0}, {1, 0, 1}, {2, 0, 1}, {0, 1, 2}}) {
    ExpectTrains({.stages = stages}, {.micro_batches = 6}, {12});
  }
}

TEST_P(TrainerTest, TakesMoreMicroBatchesThanStepsInFlight) {
  ExpectTrains(kTwoStages, {.micro_batches = 16}, {17}, {.max_steps_in_flight = 1, .window = 2});
}

TEST_P(TrainerTest, FollowsTheLearningRateAndLeavesFrozenWeights) {
  ASSERT_OK_AND_ASSIGN(const Trainer trainer, Trainer::Create(Net(), {.optimizer = kMomentum}));
  Reference reference({.optimizer = kMomentum});
  ExpectTrainsAs(trainer, reference, {5});
  ASSERT_OK(trainer.SetLearningRate(std::get<Sgd>(reference.optimizer()).lr = 0.3));
  EXPECT_FAILS(trainer.SetLearningRate(NAN), "learning rate", "finite");
  EXPECT_EQ(trainer.learning_rate(), 0.3);
  ExpectTrainsAs(trainer, reference, {5});
  EXPECT_EQ(trainer.steps(), 6);

  ASSERT_OK_AND_ASSIGN(const Trainer partial,
                       Trainer::Create(Net(), {.parameters = {.freeze = {"tied"}}}));
  const Examples examples = MakeExamples({5}, Loss::kCrossEntropy, 0);
  Reference::Weights expected = Reference({}).Gradients(examples);
  expected.erase("tied");
  ExpectNear(partial.Gradients(examples.feeds, examples.labels), expected);
}

TEST_P(TrainerTest, GivesTheSameBitsEveryTimeAndOnEveryReplica) {
  const auto train = [](int threads) -> absl::StatusOr<Tensors> {
    WEFT_ASSIGN_OR_RETURN(const Trainer trainer,
                          Trainer::Create(Net(kTwoStages), MakeCluster(4, {.threads = threads}),
                                          {.session = {.replicas = 2}, .optimizer = kAdamW}));
    for (int step = 0; step < 4; ++step) {
      const Examples examples = MakeExamples({23}, Loss::kCrossEntropy, step);
      WEFT_RETURN_IF_ERROR(trainer.Step(examples.feeds, examples.labels).status());
    }
    // Each replica gets the same row, and one of the two labels counts.
    const std::vector<float> x = {0.1F, -0.7F, 0.4F, 0.9F, 0.1F, -0.7F, 0.4F, 0.9F};
    const Tensors feeds = {{"x", Tensor::Of<float>({2, kFeatures}, x)}};
    ExpectSameBits(trainer.Gradients(feeds, Tensor::Of<int64_t>({2}, {1, kIgnored})),
                   trainer.Gradients(feeds, Tensor::Of<int64_t>({2}, {kIgnored, 1})));
    return trainer.Parameters();
  };
  ExpectSameBits(train(1), train(2));
}

TEST_P(TrainerTest, CallsFromSeveralThreadsTakeTurns) {
  ASSERT_OK_AND_ASSIGN(const Trainer trainer, Trainer::Create(Net(kTwoStages), MakeCluster(2)));
  const Examples examples = MakeExamples({8}, Loss::kCrossEntropy, 0);
  Reference reference({});
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&] {
        EXPECT_OK(trainer.Step(examples.feeds, examples.labels));
        EXPECT_OK(trainer.Parameters());
      });
      reference.Step(examples);
    }
  }
  ExpectNear(trainer.Parameters(), reference.weights());
}

TEST_P(TrainerTest, ResumesOnAnotherNumberOfWorkers) {
  for (const Optimizer& optimizer : std::vector<Optimizer>{kMomentum, kAdamW}) {
    const std::string directory = absl::StrCat(::testing::TempDir(), "resume-", optimizer.index());
    Reference reference({.optimizer = optimizer});
    ASSERT_OK_AND_ASSIGN(const Trainer first, Trainer::Create(Net(), {.optimizer = optimizer}));
    std::visit([&](auto& kind) { EXPECT_OK(first.SetLearningRate(kind.lr /= 2)); },
               reference.optimizer());
    ExpectTrainsAs(first, reference, {9});
    ASSERT_OK(first.SaveCheckpoint(directory, {{"epoch", 3}}));

    ASSERT_OK_AND_ASSIGN(const Trainer second,
                         Trainer::Create(Net(kTwoStages), MakeCluster(4),
                                         {.session = {.replicas = 2}, .optimizer = optimizer}));
    EXPECT_TRUE(absl::IsNotFound(second.LoadCheckpoint(directory + "-absent").status()));
    ASSERT_OK_AND_ASSIGN(const DataPosition position, second.LoadCheckpoint(directory));
    EXPECT_EQ(position, (DataPosition{{"epoch", 3}}));
    EXPECT_EQ(second.steps(), 3);
    ExpectSameBits(second.Parameters(), first.Parameters());
    ExpectTrainsAs(second, reference, {9});
  }
}

TEST_P(TrainerTest, PeakMemoryDoesNotGrowWithTheMicroBatches) {
  constexpr int64_t kRows = 64;
  constexpr int kWide = 1024;
  constexpr uint64_t kActivationBytes = kRows * kWide * sizeof(float);
  const auto peaks = [](int64_t rows, int micro_batches) {
    // With no limit, a worker's pool may lend, and count, a larger block than was asked for.
    const Cluster cluster = MakeCluster(2, {.memory_limit = kGiB});
    // Part of Tanh's gradient may be computed before or after the next stage's gradient arrives, so
    // chance would choose between two peaks. Neg's has no such part.
    const Trainer trainer =
        Trainer::Create(Chain({kWide, 2, kWide, 2, kWide, 2}, 3, "Neg"), cluster,
                        {.loss = Loss::kMse, .micro_batches = micro_batches})
            .value();
    EXPECT_OK(trainer.Step({{"x", Noise({rows, kWide}, 0)}}, Noise({rows, 2}, 1)));
    return std::vector{StatsOf(cluster, 0).peak_bytes_in_use,
                       StatsOf(cluster, 1).peak_bytes_in_use};
  };
  const std::vector<uint64_t> few = peaks(4 * kRows, 4);
  const std::vector<uint64_t> many = peaks(32 * kRows, 32);
  const std::vector<uint64_t> whole = peaks(32 * kRows, 1);
  for (const int stage : {0, 1}) {
    EXPECT_GT(few[stage], kActivationBytes);
    // Only the moment at which a stage lets go of the 512 bytes that it has sent is left to chance.
    EXPECT_NEAR(many[stage], few[stage], 4096) << "stage " << stage;
    EXPECT_GT(whole[stage], 32 * kActivationBytes);
  }
}

TEST_P(TrainerTest, ASteadyStepAllocatesNothingAndLeavesNothing) {
  const Cluster cluster = MakeCluster(1);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(Chain({256, 256, 256}, 2), cluster,
                                       {.loss = Loss::kMse, .optimizer = kAdamW}));
  const Tensor x = Noise({16, 256}, 0);
  for (int step = 0; step < 3; ++step) ASSERT_OK(trainer.Step({{"x", x}}, x));
  const WorkerStats before = StatsOf(cluster, 0);
  constexpr int kSteps = 20;
  for (int step = 0; step < kSteps; ++step) ASSERT_OK(trainer.Step({{"x", x}}, x));
  // How many scalars are alive at once varies a little.
  EXPECT_LT(StatsOf(cluster, 0).fresh_blocks - before.fresh_blocks, kSteps / 4);
  EXPECT_TRUE(Eventually([&] {
    const WorkerStats now = StatsOf(cluster, 0);
    return now.contexts == 0 && now.resident_buffers == 0 &&
           now.bytes_in_use <= before.bytes_in_use;
  }));
}

TEST_P(TrainerTest, AnAllReduceStartsBeforeTheBackwardPassEnds) {
  const Cluster cluster = MakeCluster(2);
  ASSERT_OK_AND_ASSIGN(
      const Trainer trainer,
      Trainer::Create(Chain({64, 64, 64, 64}, 3), cluster,
                      {.session = {.replicas = 2}, .loss = Loss::kMse, .bucket_bytes = 1024}));
  const Tensor x = Noise({8, 64}, 0);
  tracing::Tracer tracer(cluster);
  ASSERT_OK(trainer.Step({{"x", x}}, x));
  const tracing::Timeline timeline = tracer.Finish();

  using Span = tracing::Timeline::Span;
  const auto pass_of = [](const Span& span) {
    return std::tuple(span.member, span.step, span.lane);
  };
  std::set<decltype(pass_of({}))> backward_passes;
  for (const Span& reduce : timeline.spans) {
    if (!reduce.name.ends_with("w2/replicas/AllReduce")) continue;
    backward_passes.insert(pass_of(reduce));
    const auto later_products = std::ranges::count_if(timeline.spans, [&](const Span& span) {
      return pass_of(span) == pass_of(reduce) && span.begin > reduce.begin &&
             (span.op.ends_with("Gemm") || span.op.ends_with("MatMul"));
    });
    // Those for the two earlier layers' weights, and for the activations on the way to them.
    EXPECT_EQ(later_products, 4);
  }
  EXPECT_EQ(backward_passes.size(), 2);
}

}  // namespace
}  // namespace weft::testing
