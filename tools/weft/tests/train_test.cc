// `weft train` and `weft plan --trainable`.

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;

constexpr int64_t kRows = 50;
constexpr char kFixture[] = "tools/weft/tests/testdata/checkpoint_v1";

constexpr char kMlp[] = R"(
    mlp (float[n,2] x) => (float[n,3] logits)
    <float half = {0.5},
     float[2,4] w1 = {0.5, -0.3, 0.8, -0.6, 0.4, 0.9, -0.7, -0.2}, float[4] b1 = {0, 0, 0, 0},
     float[4,3] w2 = {0.1, -0.2, 0.3, -0.4, 0.5, 0.1, 0.2, 0.3, -0.1, -0.3, 0.2, 0.4}> {
      scaled = Mul(x, half)
      sums = Gemm(scaled, w1, b1)
      hidden = Tanh(sums)
      logits = MatMul(hidden, w2)
    })";

// Three classes, in clusters round a circle.
Tensor Points(float spread = 0.01f) {
  std::vector<float> points;
  for (int64_t row = 0; row < kRows; ++row) {
    const float angle = (2.0f * (row % 3)) + (spread * row);
    points.insert(points.end(), {2 * std::cos(angle), 2 * std::sin(angle)});
  }
  return Tensor::Of<float>({kRows, 2}, points);
}

template <typename T = int64_t>
Tensor Classes(const Shape& shape = {kRows}) {
  std::vector<T> classes(NumElements(shape));
  for (size_t row = 0; row < classes.size(); ++row) classes[row] = static_cast<T>(row % 3);
  return Tensor::Of<T>(shape, classes);
}

template <typename T>
Tensor With(Tensor tensor, int64_t index, T value) {
  tensor.mutable_values<T>()[index] = value;
  return tensor;
}

Json JsonFrom(const Words& arguments) {
  const Outcome outcome = Weft(arguments + Words{"--json"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return Json::parse(outcome.out);
}

class TrainTest : public ::testing::Test {
 protected:
  TrainTest() { WriteData(Points(), Classes()); }

  void WriteData(const Tensor& x, const Tensor& y) const {
    CHECK_OK(WriteTensorFile(data_, {{{"x", x}, {"y", y}}}));
  }

  // Of two flags that are the same, the later counts.
  Words Train(const Words& flags = {}) const {
    return Words{"train",    model_,          "--data",       data_,   "--labels", "y",
                 "--loss",   "cross_entropy", "--optimizer",  "adamw", "--lr",     "0.05",
                 "--output", output_,         "--batch-size", "8"} +
           flags;
  }

  // The bytes of the trained model.
  std::string Trained(const Words& flags = {}) const {
    std::filesystem::remove(output_);
    EXPECT_TRUE(Succeeded(Weft(Train(flags))));
    return Contents(output_);
  }

  int64_t SavedSteps() const {
    const std::string manifest = Contents(checkpoint_ + "/weft-checkpoint.json");
    return manifest.empty() ? 0 : Json::parse(manifest)["steps"].get<int64_t>();
  }

  const TempFolder folder_;
  const std::string model_ = WriteModel(folder_ / "model.onnx", kMlp);
  const std::string data_ = folder_ / "data.npz";
  const std::string output_ = folder_ / "trained.onnx";
  const std::string checkpoint_ = folder_ / "checkpoint";
  const Words saving_ = {"--checkpoint", checkpoint_};
};

TEST_F(TrainTest, PlanListsWhatTrains) {
  const Words plan = {"plan", model_, "--trainable", "--freeze", "b*"};
  const Json all = JsonFrom(plan)["initializers"];
  ASSERT_EQ(all.size(), 4);
  EXPECT_EQ(all[1]["name"], "w1");
  EXPECT_EQ(all[1]["shape"], Json({2, 4}));
  EXPECT_EQ(all[1]["trainable"], true);
  EXPECT_EQ(all[2]["reason"], "matched by freeze \"b*\"");
  EXPECT_TRUE(absl::StrContains(Weft(plan).out, "trainable: 2 of 4 initializers (20 elements)"));
  EXPECT_TRUE(Failed(Weft(plan + Words{"--train", "v*"}), 2, {"\"v*\" matches no"}));
}

TEST_F(TrainTest, LearnsAndWritesAModelThatHasLearnt) {
  const Json report =
      JsonFrom(Train({"--epochs", "10", "--validation", data_, "--local", "2", "--replicas", "2"}));
  EXPECT_EQ(report["steps"], 70);
  EXPECT_LT(report["epochs"][9]["loss"], report["epochs"][0]["loss"].get<double>() / 4);
  EXPECT_EQ(report["validation"]["accuracy"], 1);

  const Json again = JsonFrom(
      {"train", output_, "--data", data_, "--labels", "y", "--loss", "cross_entropy", "--lr", "0"});
  EXPECT_NEAR(again["epochs"][0]["loss"], report["validation"]["loss"], 1e-5);
  EXPECT_TRUE(absl::StrContains(again["warnings"][0].get<std::string>(), "nothing will be saved"));
}

TEST_F(TrainTest, PrintsPlainLinesIntoAFile) {
  const Outcome outcome = Weft(Train({"--epochs", "2"}));
  EXPECT_TRUE(absl::StrContains(outcome.out, "\nepoch 2/2  loss ")) << outcome.out;
  EXPECT_EQ(outcome.out.find_first_of("\r\x1b"), std::string::npos);
}

TEST_F(TrainTest, EachFlagChangesTheWeights) {
  const Words sgd = {"--optimizer", "sgd"};
  const std::string plain = Trained(sgd);
  EXPECT_EQ(Trained(sgd), plain);
  for (const Words& flag :
       {Words{"--seed", "1"}, Words{"--momentum", "0.9"}, Words{"--weight-decay", "0.1"},
        Words{"--clip-norm", "0.01"}, Words{"--freeze", "w1"}, Words{"--ignore-index", "2"}}) {
    EXPECT_NE(Trained(sgd + flag), plain) << flag[0];
  }
}

TEST_F(TrainTest, TakesDataAsPeopleSaveIt) {
  const std::string expected = Trained();
  for (const Tensor& labels : {Classes<int32_t>(), Classes<uint8_t>({kRows, 1}), Classes<float>(),
                               Classes<double>({kRows, 1})}) {
    WriteData(Points(), labels);
    EXPECT_EQ(Trained(), expected) << labels.type_string();
  }
  const std::vector<float> points = Points().ToVector<float>();
  const std::vector<double> wide(points.begin(), points.end());
  ASSERT_OK(WriteTensorFile(
      data_, {{{"arr_0", Tensor::Of<double>({kRows, 2}, wide)}, {"arr_1", Classes()}}}));
  EXPECT_EQ(Trained({"--labels", "arr_1"}), expected);
}

TEST_F(TrainTest, FitsALineWithMseOrWithTheModelsOwnLoss) {
  WriteModel(model_, R"(
      line (float[n,1] x, float[n,1] target) => (float[n,1] guess, float loss)
      <float[1,1] slope = {0}> {
        guess = MatMul(x, slope)
        error = Sub(guess, target)
        squares = Mul(error, error)
        loss = ReduceMean<keepdims = 0>(squares)
      })");
  const Tensor column = Classes<float>({kRows, 1});
  ASSERT_OK(WriteTensorFile(data_, {{{"x", column}, {"target", column}, {"y", Classes()}}}));
  const Words common = {"train", model_, "--data", data_, "--lr", "0.1", "--validation", data_};
  const Json mse = JsonFrom(common + Words{"--loss", "mse", "--labels", "y"});
  const Json own = JsonFrom(common + Words{"--loss", "model", "--loss-output", "loss"});
  EXPECT_LT(mse["validation"]["loss"], 0.5);  // From 1.62.
  EXPECT_NEAR(own["validation"]["loss"], mse["validation"]["loss"], 1e-5);
}

TEST_F(TrainTest, RefusesBadDataAndPathsBeforeDiallingAWorker) {
  const HeldPort worker(/*listening=*/true);
  const auto run = [&](const Words& flags = {}) {
    return Weft(Train(flags + Words{"--cluster", worker.address()}));
  };
  EXPECT_TRUE(Failed(run({"--labels", "target"}), 2, {data_, "\"target\"", "holds \"x\", \"y\""}));
  EXPECT_TRUE(Failed(run({"--output", folder_ / "no/out.onnx"}), 2, {"does not exist"}));
  EXPECT_TRUE(Failed(run({"--output", model_}), 2, {"choose another name"}));
  EXPECT_TRUE(Failed(run({"--output", data_}), 2, {"would replace the data"}));
  EXPECT_TRUE(Failed(run({"--checkpoint", data_}), 2, {"cannot save checkpoints in", data_}));
  EXPECT_TRUE(Failed(run({"--validation", model_}), 2, {model_}));
  EXPECT_TRUE(Failed(run({"--loss-output", "logit"}), 2, {"did you mean \"logits\""}));
  EXPECT_TRUE(Failed(run({"--momentum", "0.9"}), 2, {"only for --optimizer sgd"}));
  EXPECT_TRUE(Failed(run({"--lr", "0,1"}), 2, {"--lr", "not a number"}));

  const auto with = [&](const Tensor& x, const Tensor& y) {
    WriteData(x, y);
    return run();
  };
  EXPECT_TRUE(
      Failed(with(Points(), With<int64_t>(Classes(), 7, 3)), 2, {"row 7 holds 3", "0 to 2"}));
  EXPECT_TRUE(Failed(with(Points(), With(Classes<float>(), 7, 0.5f)), 2, {"row 7", "whole"}));
  EXPECT_TRUE(Failed(with(With(Points(), 9, NAN), Classes()), 2, {"\"x\"", "row 4 holds nan"}));
  EXPECT_TRUE(Failed(with(Points(), Classes({kRows, 3})), 2, {"one-hot"}));
  EXPECT_TRUE(Failed(with(Points(), Classes({1, kRows})), 2, {"[1,50]", "[n,3]"}));
  EXPECT_TRUE(Failed(with(Points(), Tensor::Of<int64_t>({1}, {-100})), 2, {"every label"}));
  EXPECT_TRUE(Failed(with(Points(), Classes({49})), 2, {"50 rows", "49"}));
  EXPECT_TRUE(Failed(with(Classes<float>({kRows, 5}), Classes()), 2, {"[50,5]", "[n,2]"}));
  EXPECT_TRUE(Failed(with(Classes<float>({0, 2}), Classes({0})), 2, {"no samples"}));
  EXPECT_FALSE(worker.was_dialled());
}

TEST_F(TrainTest, RefusesATokenBeyondTheVocabularyBeforeTheFirstStep) {
  WriteModel(model_, R"(
      lookup (int64[5] x) => (float[5,3] logits) <float[3,3] table = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
        logits = Gather(table, x)
      })");
  WriteData(With<int32_t>(Classes<int32_t>(), 41, 3), Classes());
  EXPECT_TRUE(Failed(Weft(Train()), 2, {"every batch must have 5 samples"}));
  EXPECT_TRUE(Failed(Weft(Train({"--batch-size", "5"})), 2, {data_, "Gather"}));
  WriteData(Classes<int32_t>(), Classes());
  EXPECT_TRUE(Succeeded(Weft(Train({"--batch-size", "5"}))));
}

TEST_F(TrainTest, StopsWhenTheLossOrAGradientIsNotFinite) {
  const auto stops = [&](const Words& flags, std::string_view words) {
    const Outcome outcome = Weft(Train(flags + Words{"--loss", "mse", "--optimizer", "sgd"}));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(absl::StrContains(outcome.err, words)) << outcome.err;
    EXPECT_FALSE(std::filesystem::exists(output_));
  };
  WriteData(Points(), Classes<float>({kRows, 3}));
  stops({"--lr", "1e30"}, "epoch 1, batch 2, step 2: the norm of the gradients is not finite");
  WriteData(With(With(Points(), 40, INFINITY), 41, INFINITY), Classes<float>({kRows, 3}));
  stops({}, "the loss is not finite");
}

TEST_F(TrainTest, KilledOrInterruptedItEndsWithTheSameWeights) {
  // However fast the machine, these runs are stopped before they end.
  const Words endless =
      saving_ + Words{"--local", "2", "--epochs", "1000000", "--checkpoint-every", "3"};
  std::mt19937 random(1);
  for (const int signal : {SIGKILL, SIGINT, SIGKILL}) {
    const int64_t before = SavedSteps();
    Process process(Train(endless));
    ASSERT_TRUE(Eventually([&] { return SavedSteps() > before; }));
    absl::SleepFor(absl::Microseconds(random() % 5000));
    kill(-process.pid(), signal);
    const Outcome outcome = process.Wait();
    ASSERT_EQ(outcome.status, signal == SIGINT ? 130 : -SIGKILL);
    if (signal != SIGINT) continue;
    EXPECT_TRUE(absl::StrContains(outcome.out, absl::StrCat("stopped at step ", SavedSteps(), ";")))
        << outcome.out;
  }
  const int64_t epochs = (SavedSteps() / 7) + 2;
  const Words flags = {"--local", "2", "--epochs", absl::StrCat(epochs)};
  const std::string expected = Trained(flags);
  EXPECT_EQ(Trained(flags + saving_), expected);
  EXPECT_EQ(SavedSteps(), epochs * 7);
  EXPECT_EQ(Trained(flags + saving_), expected);  // With nothing left to do.
}

TEST_F(TrainTest, RefusesTheCheckpointOfAnotherRun) {
  ASSERT_TRUE(Succeeded(Weft(Train(saving_))));
  const auto resume = [&](const Words& flags) { return Weft(Train(saving_ + flags)); };
  EXPECT_TRUE(Failed(resume({"--batch-size", "4"}), 2, {checkpoint_, "--batch-size 8"}));
  EXPECT_TRUE(Failed(resume({"--seed", "4"}), 2, {"--seed 0"}));
  EXPECT_TRUE(Failed(resume({"--optimizer", "sgd"}), 2, {"adamw, not sgd"}));
  EXPECT_TRUE(Failed(resume({"--freeze", "w2"}), 2, {"\"w2\""}));
  WriteData(Points(0.02f), Classes());
  EXPECT_TRUE(Failed(resume({}), 2, {"other data"}));
  EXPECT_EQ(SavedSteps(), 7);
}

TEST_F(TrainTest, AFullDiskStopsIt) {
  // One page holds the weights, and leaves none for the manifest.
  const Outcome outcome = Weft(Train({"--checkpoint", "/dev/shm/run"}), {.private_shm = "size=4k"});
  if (outcome.status == Process::kNamespacesNotAllowed) GTEST_SKIP() << "no mount namespaces here";
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(absl::StrContains(outcome.err, "No space left")) << outcome.err;
}

// Every release must pass this with these very files. testdata/README.md says how they were made.
TEST_F(TrainTest, ResumesFromTheFirstFormat) {
  const std::string fixture = DataPath(kFixture);
  std::filesystem::create_directory(checkpoint_);
  for (const std::string& name : ListFolder(fixture + "/checkpoint")) {
    WriteFile(checkpoint_ + "/" + name, Contents(fixture + "/checkpoint/" + name));
  }
  const std::string data = fixture + "/data.npz";
  Words words = Train({"--data", data, "--validation", data, "--epochs", "3"});
  words[1] = fixture + "/model.onnx";
  const Json unbroken = JsonFrom(words);
  const Json resumed = JsonFrom(words + saving_ + Words{"--local", "2"});
  EXPECT_EQ(resumed["resumed_at_step"], 14);
  EXPECT_EQ(resumed["steps"], 21);
  EXPECT_NEAR(resumed["validation"]["loss"], unbroken["validation"]["loss"], 1e-5);
}

}  // namespace
}  // namespace weft::testing
