// What the command does when all is well.

#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;

const Words kDigits = {"run", "examples/digits/model.onnx", "--input",
                       "images=examples/digits/images.npy"};
constexpr std::string_view kDigitsOutput = "digit: int64 [10]\n  0 1 2 3 4 5 6 7 8 9\n";

#define EXPECT_HAS(text, part) EXPECT_TRUE(absl::StrContains(text, part)) << (text)

// Standard output must be one JSON value and nothing else.
Json JsonFrom(const Words& arguments) {
  const Outcome outcome = Weft(arguments + Words{"--json"});
  EXPECT_TRUE(Succeeded(outcome));
  return Json::parse(outcome.out);
}

std::string OutputOf(const Words& arguments, const ProcessOptions& options = {}) {
  const Outcome outcome = Weft(arguments, options);
  EXPECT_TRUE(Succeeded(outcome));
  return outcome.out;
}

class CommandTest : public ::testing::Test {
 protected:
  const TempFolder folder_;
  const RotationModel rotation_;
  const std::string model_ = rotation_.Write(folder_.path());
  const std::string output_ = folder_ / "out.npz";
  const Words run_ = {"run", model_, "--input", "x=" + folder_ / "x.npy", "--output", output_};
};

TEST_F(CommandTest, ExplainsItself) {
  for (const std::string command : {"run", "plan", "worker", "plugins"}) {
    EXPECT_HAS(OutputOf({"--help"}), "\n  " + command + " ");
    EXPECT_HAS(OutputOf({command, "--help"}), "Examples:\n  weft " + command);
  }
  EXPECT_EQ(OutputOf({"--version"}), absl::StrCat("weft ", kVersion, "\n"));
}

TEST_F(CommandTest, ClassifiesDigitsHereAndOnWorkers) {
  EXPECT_HAS(OutputOf(kDigits), kDigitsOutput);
  EXPECT_HAS(OutputOf(kDigits + Words{"--local", "2"}), kDigitsOutput);
  EXPECT_TRUE(ChildrenOf(getpid()).empty());
}

TEST_F(CommandTest, TakesPathsFromWhereBazelWasRun) {
  EXPECT_HAS(OutputOf({"run", "model.onnx", "--input", "x.npy", "--output", "y.npy", "--local=2"},
                      {.environment = {"BUILD_WORKING_DIRECTORY=" + folder_.path()}}),
             "saved 1 output to y.npy");
  EXPECT_TRUE(rotation_.IsRightInFile(folder_ / "y.npy"));
}

TEST_F(CommandTest, TakesInputsInEveryForm) {
  const std::string model =
      WriteModel(folder_ / "sub.onnx",
                 "g (float[1] left, float[1] right) => (float[1] c) { c = Sub(left, right) }");
  const std::vector<NamedTensor> both = {{"left", Tensor::Of<float>({1}, {5})},
                                         {"right", Tensor::Of<float>({1}, {3})}};
  ASSERT_OK(WriteTensorFile(folder_ / "lr=1.npz", both));
  ASSERT_OK(WriteTensorFile(folder_ / "both.safetensors", both));
  WriteTensor(folder_ / "five.npy", both[0].tensor);
  WriteTensor(folder_ / "three.npy", both[1].tensor);
  const ProcessOptions there = {.environment = {"HOME=" + folder_.path()},
                                .folder = folder_.path()};
  for (const Words& inputs : {
           Words{"--input", "lr=1.npz"},
           Words{"--input=both.safetensors"},
           Words{"--input", "left=five.npy", "--input=right=~/three.npy"},
           Words{"--input", "left=five.npy", "right=lr=1.npz"},
       }) {
    EXPECT_EQ(OutputOf(Words{"run", model} + inputs, there), "c: float32 [1]\n  2\n");
  }
}

TEST_F(CommandTest, PlansWithoutWorkers) {
  const HeldPort first(/*listening=*/true);
  const HeldPort second(/*listening=*/true);
  const std::string text =
      OutputOf({"plan", model_, "--cluster", first.address() + "," + second.address()});
  EXPECT_HAS(text, "1 replica of 2 stages");
  EXPECT_HAS(text, "0 -> 1");
  EXPECT_HAS(text, "note: assumed dimension \"batch\"");
  EXPECT_FALSE(first.was_dialled() || second.was_dialled());
}

TEST_F(CommandTest, PlansForTheGivenSizesAndPins) {
  const Words plan = {"plan", model_, "--local", "2"};
  const Json sized = JsonFrom(plan + Words{"--dim", "batch=7"});
  EXPECT_EQ(sized["stages"][0]["weight_bytes"], rotation_.weight_bytes() / 2);
  EXPECT_EQ(sized["edges"][0]["bytes"], 7 * rotation_.width * 4);
  EXPECT_TRUE(sized["assumptions"].empty());

  const Json pinned = JsonFrom(
      plan + Words{"--input", folder_ / "x.npy", "--pin", "layer*=1", "--pin", "layer0=0"});
  EXPECT_EQ(pinned["stages"][0]["node_names"], Json::array({"layer0"}));
  EXPECT_EQ(pinned["edges"][0]["bytes"], rotation_.Input().byte_size());
}

TEST_F(CommandTest, ListsPlugins) {
  std::map<std::string, Json> plugins;
  for (const Json& plugin : JsonFrom({"plugins"})) plugins[plugin["name"]] = plugin;
  for (const std::string name : {"grpc", "shm"}) {
    EXPECT_EQ(plugins[name]["available"], true) << plugins[name];
    EXPECT_HAS(OutputOf({"plugins"}), "\n" + name + " ");
  }
  EXPECT_GT(plugins["shm"]["priority"], plugins["gdr"]["priority"]);
  EXPECT_GT(plugins["gdr"]["priority"], plugins["tcp"]["priority"]);
  EXPECT_GT(plugins["tcp"]["priority"], plugins["grpc"]["priority"]);
}

TEST_F(CommandTest, KeepsAModelsNamesPlain) {
  const std::string name = "a\x1b[2J\n\xff";
  const std::string model = WriteModel(
      folder_ / "names.onnx", absl::StrCat("g (float[n,m] x) => (float[n,m] \"", name, "\") { [\"",
                                           name, "\"] \"", name, "\" = Neg(x) }"));
  const Words run = {"run", model, "--input", folder_ / "x.npy"};
  EXPECT_HAS(OutputOf(run), R"(a\x1b[2J\n\xff: float32)");
  EXPECT_HAS(OutputOf({"plan", model}), R"(a\x1b[2J\n\xff)");
  EXPECT_EQ(JsonFrom(run)["outputs"][0]["name"], "a\x1b[2J\n\xef\xbf\xbd");
  EXPECT_TRUE(Failed(Weft(run + Words{"--output", output_}), 2, {R"(a\x1b[2J\n\xff)"}));
}

TEST_F(CommandTest, LoadsAModelThroughLinksIntoACache) {
  // As Hugging Face keeps them: the names are in one folder, and the files in another.
  ASSERT_EQ(mkdir((folder_ / "blobs").c_str(), 0700), 0);
  ASSERT_EQ(mkdir((folder_ / "snapshot").c_str(), 0700), 0);
  for (const auto& [name, blob] :
       {std::pair{"model.onnx", "blobs/1"}, {"weights.data", "blobs/2"}}) {
    ASSERT_EQ(rename((folder_ / name).c_str(), (folder_ / blob).c_str()), 0);
    ASSERT_EQ(symlink(absl::StrCat("../", blob).c_str(), (folder_ / "snapshot/" + name).c_str()),
              0);
  }
  for (const auto& [from, path] : {std::pair{std::string("/"), folder_ / "snapshot/model.onnx"},
                                   {folder_ / "snapshot", "model.onnx"},
                                   {folder_ / "blobs", "../snapshot/model.onnx"}}) {
    Words run = run_ + Words{"--local", "2"};
    run[1] = path;
    unlink(output_.c_str());
    EXPECT_TRUE(Succeeded(Weft(run, {.folder = from})));
    EXPECT_TRUE(rotation_.IsRightInFile(output_));
  }
}

class CommandTransportTest : public CommandTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Json RunWith(const Words& flags) {
    unlink(output_.c_str());
    Json report = JsonFrom(run_ + Words{"--transport", GetParam()} + flags);
    EXPECT_TRUE(rotation_.IsRightInFile(output_));
    return report;
  }
};

INSTANTIATE_TEST_SUITE_P(All, CommandTransportTest, ::testing::Values("shm", "tcp", "grpc"),
                         [](const auto& info) { return info.param; });

TEST_P(CommandTransportTest, TimesReportsAndSavesAtOnce) {
  const Json report = RunWith({"--local", "4", "--replicas", "2", "--repeat", "8"});
  EXPECT_GT(report["median_ms"], 0);
  EXPECT_GT(report["steps_per_second"], 0);
  EXPECT_GT(report["steps_in_flight"], 1);
  ASSERT_EQ(report["workers"].size(), 4);
  for (const Json& worker : report["workers"]) {
    EXPECT_EQ(worker["nodes"], 2);
    EXPECT_EQ(worker["weight_bytes"], rotation_.weight_bytes() / 2);
    EXPECT_EQ(worker["weight_bytes_streamed"], 0);
    EXPECT_GT(worker["peak_rss_bytes"], worker["weight_bytes"]);
    EXPECT_HAS(worker["address"].get<std::string>(), "127.0.0.1:");
  }
  ASSERT_EQ(report["edges"].size(), 2);
  for (int replica = 0; replica < 2; ++replica) {
    const Json& edge = report["edges"][replica];
    EXPECT_EQ(edge["from"], 2 * replica);
    EXPECT_EQ(edge["to"], (2 * replica) + 1);
    EXPECT_EQ(edge["value"], "h1");
    EXPECT_EQ(edge["transport"], GetParam());
    EXPECT_EQ(edge["bytes"], rotation_.Input().byte_size());
  }
}

TEST_P(CommandTransportTest, StreamsOnlyTheWeightsThatAWorkerLacks) {
  const TempFolder copy;
  const TempFolder stale;
  rotation_.Write(copy.path());
  RotationModel{.first_rotation = 9}.Write(stale.path());
  const WorkerProcess workers[] = {
      WorkerProcess({"--model-root", folder_.path()}),
      WorkerProcess({"--model-root", copy.path()}),
      WorkerProcess({"--model-root", stale.path()}),
      WorkerProcess(),
  };
  Words flags;
  for (const WorkerProcess& worker : workers) flags.push_back("--cluster=" + worker.address());
  const Json report = RunWith(flags);
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(report["workers"][i]["address"], workers[i].address());
    EXPECT_EQ(report["workers"][i]["weight_bytes_streamed"],
              i < 2 ? 0 : rotation_.weight_bytes() / 4)
        << "worker " << i;
  }
}

TEST_P(CommandTransportTest, IgnoresProxies) {
  const HeldPort proxy(/*listening=*/true);
  Words environment = {"no_proxy=", "NO_PROXY=", "no_grpc_proxy="};
  for (const char* name : {"grpc_proxy", "https_proxy", "http_proxy", "all_proxy", "HTTPS_PROXY",
                           "HTTP_PROXY", "ALL_PROXY"}) {
    environment.push_back(absl::StrCat(name, "=http://", proxy.address()));
  }
  EXPECT_HAS(OutputOf(kDigits + Words{"--local", "2", "--transport", GetParam()},
                      {.environment = environment}),
             kDigitsOutput);
  EXPECT_FALSE(proxy.was_dialled());
}

TEST_P(CommandTransportTest, MovesATensorLargerThanDevShm) {
  constexpr int64_t kCount = 256 * kMiB / 4;
  const std::string model = WriteModel(folder_ / "large.onnx", R"(
      g (int32 count) => (int32[n] y) <int32 zero = {0}, int32 one = {1}> {
        [make] numbers = Range(zero, count, one)
        [use] y = Neg(numbers)
      })");
  WriteTensor(folder_ / "count.npy", Tensor::Scalar<int32_t>(kCount));
  const Outcome outcome =
      Weft({"run", model, "--input", folder_ / "count.npy", "--output", output_, "--local", "2",
            "--pin", "make=0", "--pin", "use=1", "--transport", GetParam(), "--json"},
           {.private_shm = "size=64m"});
  if (outcome.status == Process::kNamespacesNotAllowed) {
    GTEST_SKIP() << "this machine does not allow a private mount namespace";
  }
  ASSERT_TRUE(Succeeded(outcome));
  EXPECT_EQ(Json::parse(outcome.out)["edges"][0]["bytes"], 256 * kMiB);
  ASSERT_OK_AND_ASSIGN(const auto outputs, ReadTensorFile(output_));
  ASSERT_EQ(outputs[0].tensor.size(), kCount);
  const int32_t* y = outputs[0].tensor.data<int32_t>();
  int32_t right = 0;
  while (right < kCount && y[right] == -right) ++right;
  EXPECT_EQ(right, kCount);
}

}  // namespace
}  // namespace weft::testing
