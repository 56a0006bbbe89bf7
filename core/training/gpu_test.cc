// ParallelExecutor and Trainer on the cuda and nccl plugins, over their doubles. The BUILD file
// gives cuda:2 little memory. The test program is its own worker program.

#include <iostream>
#include <numeric>

#include "core/base/testing.h"
#include "core/tensorweft.h"
#include "core/training/trainer_testing.h"
#include "plugins/nccl/double/control.h"

namespace weft::testing {
namespace {

constexpr int kReplicas = 3;
constexpr int64_t kWidth = 1024;

// Looks up rows of a table that counts from 0. "sum" adds up, over the replicas, the rows at "one".
Model Lookup(int64_t rows) {
  Tensor numbers = Tensor::Allocate(DType::kFloat32, {rows, kWidth}).value();
  const std::span<float> values = numbers.mutable_values<float>();
  std::iota(values.begin(), values.end(), 0.0F);
  GraphBuilder builder;
  const auto table = builder.Constant(numbers);
  builder.Output("rows", builder.Op("Gather", {table, builder.Input("ids", DType::kInt64, {"n"})}));
  const auto row = builder.Op("Gather", {table, builder.Input("one", DType::kInt64, {})});
  builder.Output("sum", builder.Op("AllReduce", {row}, {}, {.domain = "tensorweft"}));
  return builder.Build().value();
}

class GpuReplicasTest : public ::testing::TestWithParam<std::string> {
 protected:
  static bool in_process() { return GetParam() == "threads"; }

  static absl::StatusOr<Cluster> MakeCluster(int workers = kReplicas) {
    const ClusterOptions options = {.threads = 1,
                                    .connect_timeout = kPatience,
                                    .peer_timeout = kPatience,
                                    .worker_command = {"/proc/self/exe"},
                                    .device = "cuda"};
    return in_process() ? Cluster::InProcess(workers, options) : Cluster::Local(workers, options);
  }

  static absl::StatusOr<ParallelExecutor> Load(int64_t rows, const Cluster& cluster) {
    return ParallelExecutor::Create(Lookup(rows), cluster,
                                    {.shared_inputs = {"one"}, .shared_outputs = {"sum"}});
  }
};

INSTANTIATE_TEST_SUITE_P(All, GpuReplicasTest, ::testing::Values("threads", "processes"),
                         [](const auto& test) { return test.param; });

TEST_P(GpuReplicasTest, AFullGpuFailsEveryReplicaBeforeNcclStartsAndTheWorkersLiveOn) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, MakeCluster());
  const absl::Status status = Load(/*rows=*/10240, cluster).status();  // 40 MiB.
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  EXPECT_FAILS(status, "worker 2", "cuda:2 needs 419", "(40 MiB)", "but has ", "MiB) free");
  for (int gpu = 0; gpu < kReplicas; ++gpu) {
    EXPECT_TRUE(Eventually([&] { return cluster.Stats().value()[gpu].device_bytes_in_use == 0; }));
    EXPECT_EQ(nccl_double::ControlsOf(gpu).communicators, 0);  // It sees only this process's.
  }

  // Five rows do not divide among three replicas.
  ASSERT_OK_AND_ASSIGN(const ParallelExecutor executor, Load(/*rows=*/100, cluster));
  const std::vector<int64_t> ids = {99, 0, 7, 50, 3};
  ASSERT_OK_AND_ASSIGN(
      const std::vector<Tensor> outputs,
      executor.Run({{"ids", Tensor::Of<int64_t>({5}, ids)}, {"one", Tensor::Scalar<int64_t>(1)}}));
  std::vector<float> rows;
  std::vector<float> sum;
  for (const int64_t id : ids) {
    for (int64_t i = 0; i < kWidth; ++i) rows.push_back(static_cast<float>((id * kWidth) + i));
  }
  for (int64_t i = 0; i < kWidth; ++i) sum.push_back(static_cast<float>(kReplicas * (kWidth + i)));
  EXPECT_EQ(outputs[0].ToVector<float>(), rows);
  EXPECT_EQ(outputs[1].ToVector<float>(), sum);

  // NCCL ran its own trial, the broadcast and the node, and the table did not go through the host.
  ASSERT_OK_AND_ASSIGN(const std::vector<WorkerStats> workers, cluster.Stats());
  for (int gpu = 0; gpu < kReplicas; ++gpu) {
    EXPECT_EQ(nccl_double::ControlsOf(gpu).collectives.exchange(0), in_process() ? 3 : 0);
    for (const PeerStats& peer : workers[gpu].peers) EXPECT_LT(peer.bytes_sent, 10 * kWidth * 4);
  }
}

TEST_P(GpuReplicasTest, TwoReplicasTrainOverNccl) {
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Sgd{0.1}, Sgd{0.1, 0.9, 0.01}, AdamW{0.01}}) {
    ASSERT_OK_AND_ASSIGN(const Cluster cluster, MakeCluster(2));
    // Two gradients go alone, and two share a bucket.
    const TrainerOptions options = {.session = {.replicas = 2},
                                    .optimizer = optimizer,
                                    .max_gradient_norm = 0.2,
                                    .micro_batches = 2,
                                    .bucket_bytes = 64};
    ASSERT_OK_AND_ASSIGN(const Trainer trainer, Trainer::Create(Net(), cluster, options));
    for (int gpu = 0; gpu < 2; ++gpu) nccl_double::ControlsOf(gpu).collectives = 0;
    Reference reference(options);
    ExpectTrainsAs(trainer, reference, {11});
    // Three all-reduces for each of three steps, and for Gradients.
    for (int gpu = 0; gpu < 2; ++gpu) {
      EXPECT_EQ(nccl_double::ControlsOf(gpu).collectives.exchange(0), in_process() ? 12 : 0);
    }

    const std::string directory = ::testing::TempDir() + "gpu-checkpoint";
    ASSERT_OK(trainer.SaveCheckpoint(directory));
    const Examples detour = MakeExamples({4}, Loss::kCrossEntropy, 9);
    ASSERT_OK(trainer.Step(detour.feeds, detour.labels));
    ASSERT_OK(trainer.LoadCheckpoint(directory));
    ExpectTrainsAs(trainer, reference, {11});
    for (int gpu = 0; gpu < 2; ++gpu) nccl_double::ControlsOf(gpu).collectives = 0;
  }
}

TEST_P(GpuReplicasTest, TwoStagesTrain) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, MakeCluster(2));
  ASSERT_OK_AND_ASSIGN(const Trainer trainer, Trainer::Create(Net({.stages = {0, 1, 1}}), cluster));
  Reference reference({});
  ExpectTrainsAs(trainer, reference, {11});
  for (int gpu = 0; gpu < 2; ++gpu) {
    EXPECT_GT(cluster.Stats().value()[gpu].device_bytes_in_use, 0);
    nccl_double::ControlsOf(gpu).collectives = 0;
  }
}

}  // namespace
}  // namespace weft::testing

int main(int argc, char** argv) {
  if (weft::StartedAsLocalWorker()) {
    std::cerr << weft::ServeWorker({}) << "\n";
    return 1;
  }
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
