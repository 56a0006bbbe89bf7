// `weft train` when it loses a worker.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;

constexpr char kModel[] = R"(
    two (float[n,2] x) => (float[n,2] guess)
    <float[2,2] w1 = {0.5, -0.3, 0.8, -0.6}, float[2,2] w2 = {0.1, -0.2, 0.3, -0.4}> {
      sums = MatMul(x, w1)
      hidden = Tanh(sums)
      guess = MatMul(hidden, w2)
    })";

// Keeps a run from saving into a folder, and so from ending, while it lives.
class SaveBarrier {
 public:
  explicit SaveBarrier(const std::string& folder)
      : fd_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    CHECK_EQ(flock(fd_, LOCK_SH), 0);
  }
  ~SaveBarrier() { close(fd_); }
  SaveBarrier(const SaveBarrier&) = delete;
  SaveBarrier& operator=(const SaveBarrier&) = delete;

 private:
  const int fd_;
};

class ReconnectTest : public ::testing::Test {
 protected:
  ReconnectTest() {
    std::vector<float> values(40);
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
    const Tensor rows = Tensor::Of<float>({20, 2}, values);
    CHECK_OK(WriteTensorFile(data_, {{{"x", rows}, {"y", rows}}}));
    std::filesystem::create_directory(checkpoint_);
  }

  // Five steps an epoch. Of two flags that are the same, the later counts.
  Words Train(const Words& flags) const {
    return Words{"train", model_,     "--data", data_,          "--labels", "y",      "--loss",
                 "mse",   "--epochs", "100",    "--batch-size", "4",        "--json", "--optimizer",
                 "adamw", "--output", output_,  "--validation", data_} +
           flags;
  }

  Words OnCluster() const { return {"--cluster", steady_.address() + "," + address_}; }

  // Starts a run with checkpoints, and holds it back once it has saved at least `steps`.
  void StartAndHold(const Words& flags, int64_t steps) {
    barrier_.emplace(checkpoint_);
    run_.emplace(Train(flags + Words{"--checkpoint", checkpoint_}));
    ASSERT_TRUE(Says("training 2 of 2"));
    if (steps == 0) return;
    ASSERT_TRUE(Eventually([&] {
      barrier_.reset();
      usleep(3000);  // Longer than the run waits between tries.
      barrier_.emplace(checkpoint_);
      return SavedSteps() >= steps;
    }));
  }

  void Stop(int signal = SIGKILL) {
    kill(victim_->pid(), signal);
    victim_->Wait();
    barrier_.reset();
  }

  void Restart(const Words& flags = {}) { victim_.emplace(flags + Words{"--listen", address_}); }

  ::testing::AssertionResult Says(std::string_view words, size_t times = 1) const {
    const bool said = Eventually(
        [&] { return Words(absl::StrSplit(run_->errors_so_far(), words)).size() > times; });
    return ::testing::AssertionResult(said) << run_->errors_so_far();
  }

  void ExpectEnd(int status, std::string_view words) {
    const Outcome outcome = run_->Wait();
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_TRUE(absl::StrContains(outcome.err, words)) << outcome.err;
  }

  // The run must end with the model and the report of one that nothing disturbed.
  void ExpectEndAsIfUndisturbed() {
    const auto result = [&](const Outcome& outcome) {
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      Json report = Json::parse(outcome.out);
      for (Json& epoch : report["epochs"]) epoch.erase("samples_per_second");
      return std::pair(report.dump(), Contents(output_));
    };
    const auto disturbed = result(run_->Wait());
    std::filesystem::remove(output_);
    EXPECT_EQ(disturbed, result(Weft(Train(OnCluster()))));
  }

  int64_t SavedSteps() const {
    const std::string manifest = Contents(checkpoint_ + "/weft-checkpoint.json");
    return manifest.empty() ? 0 : Json::parse(manifest)["steps"].get<int64_t>();
  }

  const TempFolder folder_;
  const std::string model_ = WriteModel(folder_ / "model.onnx", kModel);
  const std::string data_ = folder_ / "data.npz";
  const std::string output_ = folder_ / "trained.onnx";
  const std::string checkpoint_ = folder_ / "checkpoint";
  const WorkerProcess steady_;
  std::optional<WorkerProcess> victim_{std::in_place};
  const std::string address_ = victim_->address();
  std::optional<SaveBarrier> barrier_;
  std::optional<Process> run_;
};

TEST_F(ReconnectTest, GoesOnFromTheLastCheckpoint) {
  // At an epoch's end, and then mostly inside one, with whole epochs to do again.
  for (const Words& flags : {Words{}, Words{"--checkpoint-every", "13"}}) {
    std::filesystem::remove(checkpoint_ + "/weft-checkpoint.json");
    ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster() + flags, /*steps=*/1));
    const int64_t saved = SavedSteps();
    Stop(flags.empty() ? SIGKILL : SIGTERM);
    ASSERT_TRUE(Says("reconnecting for up to 60 s"));
    EXPECT_TRUE(Says("worker 1 (" + address_));
    Restart({"--drain", "0"});  // It would otherwise wait for the save that the barrier holds.
    EXPECT_TRUE(Says(absl::StrCat("resuming from ", checkpoint_, " at step ", saved, "\n")));
    ExpectEndAsIfUndisturbed();
  }
}

TEST_F(ReconnectTest, StartsOverIfItHasSavedNothing) {
  ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster(), /*steps=*/0));
  Stop();
  Restart();
  EXPECT_TRUE(Says("resuming from the start"));
  ExpectEndAsIfUndisturbed();
}

TEST_F(ReconnectTest, GivesUpOnAWorkerThatStaysAway) {
  ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster() + Words{"--reconnect", "0.5"}, /*steps=*/1));
  Stop();
  ExpectEnd(1, "error: gave up reconnecting after 0.5 s");
  EXPECT_TRUE(Says("cannot reach worker 1 (" + address_));
  EXPECT_FALSE(std::filesystem::exists(output_));
}

TEST_F(ReconnectTest, GivesUpOnlyWhenItMakesNoProgress) {
  ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster() + Words{"--epochs", "1000000"}, /*steps=*/0));
  const auto lose = [&](size_t loss) {
    Stop();
    ASSERT_TRUE(Says("reconnecting for", loss));
    barrier_.emplace(checkpoint_);
    Restart();
    ASSERT_TRUE(Says("reconnected", loss));
  };
  ASSERT_NO_FATAL_FAILURE(lose(1));
  barrier_.reset();
  ASSERT_TRUE(Eventually([&] { return SavedSteps() > 0; }));
  barrier_.emplace(checkpoint_);
  for (size_t loss = 2; loss <= 5; ++loss) ASSERT_NO_FATAL_FAILURE(lose(loss));
  Stop();
  ExpectEnd(1, "error: gave up after 5 failures with no checkpoint saved between them");
}

TEST_F(ReconnectTest, AnswersCtrlCWhileItWaits) {
  ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster() + Words{"--reconnect", "3600"}, /*steps=*/1));
  Stop();
  ASSERT_TRUE(Says("reconnecting for up to 3600 s"));
  kill(run_->pid(), SIGINT);
  EXPECT_EQ(run_->Wait().status, 130);
}

TEST_F(ReconnectTest, DoesNotRetryWhatARetryCannotMend) {
  ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster() + Words{"--reconnect", "3600"}, /*steps=*/1));
  Stop();
  WriteFile(folder_ / "token", std::string(32, 't'));
  Restart({"--token-file", folder_ / "token"});
  ExpectEnd(1, "error: cannot resume: ");
  EXPECT_TRUE(Says("token"));
}

TEST_F(ReconnectTest, DoesNotGoOnFromAnotherRunsCheckpoint) {
  ASSERT_NO_FATAL_FAILURE(StartAndHold(OnCluster(), /*steps=*/1));
  Stop();
  ASSERT_TRUE(Says("reconnecting for"));
  ASSERT_EQ(Weft(Train({"--checkpoint", checkpoint_, "--lr", "0.1"})).status, 0);
  Restart();
  ExpectEnd(1, "another process has replaced the checkpoint in " + checkpoint_);
}

TEST_F(ReconnectTest, ReplacesALocalWorkerOnlyIfAskedTo) {
  const auto kill_one = [&](const Words& flags) {
    ASSERT_NO_FATAL_FAILURE(StartAndHold(flags + Words{"--local", "2", "--threads", "1"}, 0));
    kill(ChildrenOf(run_->pid()).at(0), SIGKILL);
    barrier_.reset();
  };
  ASSERT_NO_FATAL_FAILURE(kill_one({}));
  ExpectEnd(1, "worker ");

  std::filesystem::remove(checkpoint_ + "/weft-checkpoint.json");
  ASSERT_NO_FATAL_FAILURE(kill_one({"--reconnect", "60"}));
  EXPECT_TRUE(Says("reconnected"));
  ExpectEndAsIfUndisturbed();
}

}  // namespace
}  // namespace weft::testing
