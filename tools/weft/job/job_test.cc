// `weft run`, `train` and `bench` as ranks: processes on loopback, with a launcher's variables.

#include <unistd.h>

#include <csignal>
#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "core/base/topology.h"
#include "tools/weft/launch/port.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;
using Ranks = std::vector<std::unique_ptr<Process>>;

class JobTest : public ::testing::Test {
 protected:
  // Only rank 0 starts in the folder that has the files.
  ProcessOptions AsRank(int rank, int size) const {
    const auto set = [](const char* name, auto value) { return absl::StrCat(name, "=", value); };
    const Words srun = {set("SLURM_PROCID", rank),
                        set("SLURM_LOCALID", rank),
                        set("SLURM_STEP_NUM_TASKS", size),
                        set("SLURM_STEP_TASKS_PER_NODE", size),
                        set("SLURM_JOB_ID", getpid()),
                        set("MASTER_PORT", port_.number()),
                        "SLURM_STEP_ID=0",
                        "SLURM_NODEID=0"};
    return {.environment = srun + variables_, .folder = (rank == 0 ? folder_ : empty_).path()};
  }

  // Rank 0 starts last.
  Ranks Start(int size, const Words& arguments) const {
    Ranks ranks(size);
    for (int rank = size - 1; rank >= 0; --rank) {
      ranks[rank] = std::make_unique<Process>(arguments, AsRank(rank, size));
    }
    return ranks;
  }

  // What rank 0 prints, once all have succeeded.
  std::string OutputOf(int size, const Words& arguments) const {
    const Ranks ranks = Start(size, arguments);
    for (int rank = 0; rank < size; ++rank) {
      const Outcome outcome = ranks[rank]->Wait();
      EXPECT_TRUE(Succeeded(outcome)) << "rank " << rank;
      EXPECT_TRUE(rank == 0 || outcome.out.empty()) << outcome.out;
    }
    return ranks[0]->output_so_far();
  }

  Words Train(const char* epochs) const {
    WriteModel(folder_ / "mlp.onnx", R"(
        mlp (float[n,2] x) => (float[n,2] y)
        <float[2,2] w1 = {0.5, -0.3, 0.8, -0.6}, float[2,2] w2 = {0.1, -0.2, 0.3, -0.4}> {
          sums = MatMul(x, w1)
          hidden = Tanh(sums)
          y = MatMul(hidden, w2)
        })");
    const Tensor rows = Tensor::Of<float>({2, 2}, {1, 0, 0, 1});
    CHECK_OK(WriteTensorFile(folder_ / "data.npz", {{{"x", rows}, {"labels", rows}}}));
    return {"train",  "mlp.onnx", "--data", "data.npz", "--labels",
            "labels", "--loss",   "mse",    "--epochs", epochs};
  }

  Ranks StartEndlessTraining(int size, const Words& flags = {}) const {
    Ranks ranks = Start(size, Train("2000000000") + flags);
    EXPECT_TRUE(Eventually([&] { return absl::StrContains(ranks[0]->output_so_far(), "loss"); }))
        << ranks[0]->errors_so_far();
    return ranks;
  }

  const TempFolder folder_;
  const TempFolder empty_;
  const RotationModel rotation_;
  const std::string model_ = rotation_.Write(folder_.path());
  const Words run_ = {"run", "model.onnx", "--input", "x.npy", "--output", "y.npy"};
  const cli::ReservedPort port_ = cli::ReservedPort::OnLoopback().value();
  Words variables_;
};

TEST_F(JobTest, RunsAModelThatOnlyRankZeroHas) {
  const Json workers = Json::parse(OutputOf(3, run_ + Words{"--json"}))["workers"];
  EXPECT_TRUE(rotation_.IsRightInFile(folder_ / "y.npy"));
  EXPECT_TRUE(ListFolder(empty_.path()).empty());
  ASSERT_EQ(workers.size(), 3);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(workers[rank]["weight_bytes_streamed"] > 0, rank > 0);
    EXPECT_EQ(workers[rank]["threads"], DefaultThreadCount(3));
  }
}

TEST_F(JobTest, TrainsAsLocalWorkersDo) {
  const Words train = Train("3") + Words{"--replicas", "2", "--json"};
  const Ranks ranks = Start(2, train);
  const Outcome job = ranks[0]->Wait();
  ASSERT_EQ(job.status, 0) << job.err;
  EXPECT_TRUE(Succeeded(ranks[1]->Wait()));
  // With --local, a rank has nothing to do with the others.
  const Outcome local = Weft(train + Words{"--local", "2"}, AsRank(0, 5));
  ASSERT_EQ(local.status, 0) << local.err;
  EXPECT_EQ(Json::parse(job.out)["epochs"][2]["loss"], Json::parse(local.out)["epochs"][2]["loss"]);
}

TEST_F(JobTest, TakesTheGpusInTurn) {
  variables_ = {"WEFT_PLUGIN_PATH=" + DataPath("core/session/tests")};
  const Json report = Json::parse(OutputOf(2, run_ + Words{"--device", "simulated", "--json"}));
  EXPECT_EQ(report["workers"][0]["device"], "simulated:0");
  EXPECT_EQ(report["workers"][1]["device"], "simulated:1");
}

TEST_F(JobTest, RunsAloneAsAJobOfOne) {
  const Json report = Json::parse(OutputOf(1, run_ + Words{"--json"}));
  EXPECT_EQ(report["workers"].size(), 1);
}

TEST_F(JobTest, WeftLaunchStartsAJobOfItsOwnInsideAnother) {
  const Words launch = {"launch", "-n", "2", "--", DataPath("tools/weft/weft")};
  variables_ = {"TORCHELASTIC_RUN_ID=none", "WEFT_LAUNCHER=srun", "WEFT_MASTER_PORT=none"};
  const Outcome outcome = Weft(launch + run_ + Words{"--json"}, AsRank(0, 5));
  ASSERT_TRUE(Succeeded(outcome));
  EXPECT_EQ(Json::parse(outcome.out)["workers"].size(), 2);
}

TEST_F(JobTest, BenchUsesTheLaunchersRanks) {
  const Words bench = {"bench", "--transport", "tcp", "--largest", "1MiB", "--json"};
  EXPECT_EQ(Json::parse(OutputOf(2, bench))["ranks"], 2);
}

TEST_F(JobTest, EveryRankEndsWithTheStatusOfBadInputWhichOneReports) {
  const Ranks ranks = Start(2, {"run", "lost.onnx"});
  EXPECT_TRUE(Failed(ranks[0]->Wait(), 2, {"lost.onnx"}));
  const Outcome other = ranks[1]->Wait();
  EXPECT_EQ(other.status, 2);
  EXPECT_EQ(other.out + other.err, "");
}

TEST_F(JobTest, RankZeroReportsAWorkerThatCannotStart) {
  Process other(run_ + Words{"--device", "abacus"}, AsRank(1, 2));
  EXPECT_TRUE(Failed(Weft(run_, AsRank(0, 2)), 2, {"worker of rank 1", "abacus"}));
  EXPECT_EQ(other.Wait().status, 2);
}

TEST_F(JobTest, RanksWithFilesOfTheirOwnFailUnlessEachRunsAlone) {
  const Words own = {"run", model_, "--input", folder_ / "x.npy", "--output", "y1.npy"};
  Process other(own, AsRank(1, 2));
  EXPECT_TRUE(Failed(Weft(run_, AsRank(0, 2)), 2, {"rank 1", "y1.npy", "WEFT_LAUNCHER=none"}));
  EXPECT_EQ(other.Wait().status, 2);

  variables_ = {"WEFT_LAUNCHER=none"};
  EXPECT_TRUE(Succeeded(Weft(own, AsRank(1, 2))));
  EXPECT_TRUE(rotation_.IsRightInFile(empty_ / "y1.npy"));
}

TEST_F(JobTest, NoRankWaitsForEverForAnother) {
  const Words run = run_ + Words{"--timeout", "0.5"};
  EXPECT_TRUE(Failed(Weft(run, AsRank(0, 2)), 1, {"rank 1 of 2 did not join", "MASTER_ADDR"}));
  EXPECT_TRUE(Failed(Weft(run, AsRank(1, 2)), 1, {"rank 0"}));
}

TEST_F(JobTest, EveryRankEndsWhenOneDies) {
  for (const int victim : {0, 1}) {
    const Ranks ranks = StartEndlessTraining(3);
    kill(ranks[victim]->pid(), SIGKILL);
    for (int rank = 0; rank < 3; ++rank) {
      const Outcome outcome = ranks[rank]->Wait();
      EXPECT_EQ(outcome.status, rank == victim ? -SIGKILL : 1) << outcome.err;
    }
  }
}

TEST_F(JobTest, RankZeroNamesTheRankThatFroze) {
  const Ranks ranks = StartEndlessTraining(3);
  kill(ranks[1]->pid(), SIGSTOP);
  const Outcome outcome = ranks[0]->Wait();
  kill(ranks[1]->pid(), SIGCONT);
  EXPECT_TRUE(absl::StrContains(outcome.err, "rank 1 (") ||
              absl::StrContains(outcome.err, "worker 1 ("))
      << outcome.err;
  for (const auto& rank : ranks) EXPECT_EQ(rank->Wait().status, 1);
}

TEST_F(JobTest, SavesACheckpointWhicheverRanksAreTerminated) {
  for (const std::vector<int>& signalled : {std::vector{1, 0}, std::vector{1}}) {
    const TempFolder checkpoint;
    const Ranks ranks = StartEndlessTraining(
        2, {"--checkpoint", checkpoint.path(), "--checkpoint-every", "2000000000"});
    for (const int rank : signalled) kill(ranks[rank]->pid(), SIGTERM);
    const Outcome outcome = ranks[0]->Wait();
    EXPECT_EQ(outcome.status, -SIGTERM) << outcome.err;
    EXPECT_TRUE(absl::StrContains(outcome.out, "the same command resumes")) << outcome.err;
    EXPECT_FALSE(ListFolder(checkpoint.path()).empty());
    EXPECT_EQ(ranks[1]->Wait().status, -SIGTERM);
  }
}

TEST_F(JobTest, NeedsATokenBeyondLoopback) {
  variables_ = {"MASTER_ADDR=127.1"};  // It is loopback, but does not look like it.
  for (const auto& rank : Start(2, run_)) {
    EXPECT_TRUE(Failed(rank->Wait(), 2, {"not a loopback address", "WEFT_TOKEN", "--insecure"}));
  }
  EXPECT_TRUE(absl::StrContains(OutputOf(2, run_ + Words{"--insecure"}), "saved 1 output"));
  variables_.push_back("WEFT_TOKEN=0123456789abcdef");
  EXPECT_TRUE(absl::StrContains(OutputOf(2, run_), "saved 1 output"));
}

TEST_F(JobTest, AHostFileNamesRunningWorkers) {
  const WorkerProcess first;
  const WorkerProcess second;
  WriteFile(folder_ / "hosts", absl::StrCat("\xEF\xBB\xBF# mine\r\n", first.address(), "\r\n\r\n",
                                            second.address(), " slots=2"));
  const Outcome outcome = Weft(run_ + Words{"--cluster", "hosts", "--json"}, AsRank(0, 5));
  ASSERT_TRUE(Succeeded(outcome));
  EXPECT_EQ(Json::parse(outcome.out)["workers"][1]["address"], second.address());
  EXPECT_TRUE(rotation_.IsRightInFile(folder_ / "y.npy"));
}

}  // namespace
}  // namespace weft::testing
