// --trace, as a user meets it.

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;

int64_t Nanoseconds(const Json& microseconds) {
  return std::llround(microseconds.get<double>() * 1e3);
}

// A trace file, which must keep to the rules that Perfetto has for it.
struct Trace {
  struct Arrow {
    Json start;
    Json end;
  };

  explicit Trace(const std::string& path) : file(Json::parse(Contents(path))) {
    std::map<int, std::multimap<int64_t, int64_t>> tracks;
    std::map<int, int> owners;
    for (const Json& event : file.at("traceEvents")) {
      if (event["ph"] != "X") continue;
      slices.push_back(event);
      EXPECT_EQ(owners.try_emplace(event["tid"], event["pid"]).first->second, event["pid"]);
      tracks[event["tid"]].emplace(Nanoseconds(event["ts"]), Nanoseconds(event["dur"]));
      if (!event.contains("bind_id")) continue;
      Arrow& arrow = arrows[event["bind_id"]];
      EXPECT_TRUE(
          std::exchange(event.contains("flow_out") ? arrow.start : arrow.end, event).is_null());
    }
    for (const auto& [track, spans] : tracks) {
      for (int64_t free_at = 0; const auto& [begin, length] : spans) {
        EXPECT_GE(begin, std::exchange(free_at, begin + length)) << "on track " << track;
      }
    }
    for (const auto& [id, arrow] : arrows) {
      EXPECT_LT(Nanoseconds(arrow.start.at("ts")), Nanoseconds(arrow.end.at("ts"))) << arrow.start;
    }
  }

  int64_t CountSlices(std::string_view category, std::string_view part_of_name = "") const {
    return std::ranges::count_if(slices, [&](const Json& slice) {
      return slice["cat"] == category &&
             absl::StrContains(slice["name"].get<std::string>(), part_of_name);
    });
  }

  // The first slice of each arrow between two members. The client follows the workers.
  std::vector<Json> Sends(int from, int to) const {
    std::vector<Json> sends;
    for (const auto& [id, arrow] : arrows) {
      if (arrow.start["pid"] == from + 1 && arrow.end["pid"] == to + 1)
        sends.push_back(arrow.start);
    }
    return sends;
  }

  Json file;
  std::vector<Json> slices;
  std::map<std::string, Arrow> arrows;
};

class TraceTest : public ::testing::Test {
 protected:
  Words Run(const Words& flags) const {
    return Words{"run", model_, "--input", input_, "--trace", path_} + flags;
  }

  Words Train(const Words& flags) const {
    const std::string data = folder_ / "data.npz";
    CHECK_OK(WriteTensorFile(data, {{{"x", rotation_.Input()}, {"labels", rotation_.Input()}}}));
    return Words{"train", model_, "--data", data,      "--labels", "labels",       "--loss",
                 "mse",   "--lr", "1e-12",  "--trace", path_,      "--batch-size", "8"} +
           flags;
  }

  const TempFolder folder_;
  const RotationModel rotation_ = {.width = 64};
  const std::string model_ = rotation_.Write(folder_.path());
  const std::string input_ = folder_ / "x.npy";
  const std::string path_ = folder_ / "trace.json";
};

TEST_F(TraceTest, EveryTransferOfTwoWorkersStartsBeforeItEnds) {
  const WorkerProcess a;
  const WorkerProcess b;
  const std::map<std::string, Words> clusters = {
      {"shm", {"--local", "2"}}, {"tcp", {"--cluster", a.address() + "," + b.address()}}};
  for (const auto& [transport, workers] : clusters) {
    SCOPED_TRACE(transport);
    ASSERT_TRUE(Succeeded(Weft(Run(workers + Words{"--transport", transport, "--repeat", "5"}))));
    const Trace trace(path_);
    const int64_t steps = trace.CountSlices("operation", "step ");
    EXPECT_GE(steps, 5);
    EXPECT_EQ(trace.CountSlices("kernel", "layer"), steps * rotation_.layers);
    EXPECT_EQ(trace.CountSlices("sent"), trace.arrows.size());
    EXPECT_EQ(trace.CountSlices("received"), trace.arrows.size());
    EXPECT_EQ(trace.CountSlices("sent", "x"), steps);
    EXPECT_EQ(trace.Sends(0, 1).size(), steps);
    for (const Json& edge : trace.Sends(0, 1)) {
      EXPECT_EQ(edge["name"], "h1");
      EXPECT_EQ(edge["args"]["transport"], transport);
      EXPECT_EQ(edge["args"]["bytes"], rotation_.Input().byte_size());
    }
    EXPECT_EQ(trace.Sends(1, 2).at(0)["name"], "y");
  }
}

TEST_F(TraceTest, KeepsNamesAsPlainText) {
  // Of the length of the name that it replaces in the file.
  WriteFile(model_, absl::StrReplaceAll(Contents(model_), {{"layer2", "\"}\\\n\x1b\xff"}}));
  ASSERT_TRUE(Succeeded(Weft(Run({}))));
  EXPECT_EQ(Trace(path_).CountSlices("kernel", "\"}\\\n\x1b\uFFFD"), 1);
}

TEST_F(TraceTest, ShowsBothPassesOfTrainingAndItsCollectives) {
  const std::string output = folder_ / "trained.onnx";
  ASSERT_TRUE(Succeeded(Weft(Train({"--local", "4", "--replicas", "2", "--output", output}))));
  const Trace trace(path_);
  EXPECT_EQ(trace.CountSlices("sent"), trace.arrows.size());
  EXPECT_FALSE(trace.Sends(0, 1).empty());
  EXPECT_FALSE(trace.Sends(1, 0).empty());
  EXPECT_GT(trace.CountSlices("async kernel", "AllReduce"), 0);
  EXPECT_TRUE(std::ranges::any_of(trace.Sends(0, 2), [](const Json& piece) {
    return absl::StrContains(piece["name"].get<std::string>(), "AllReduce");
  }));
}

TEST_F(TraceTest, IsWrittenWhenAStepFails) {
  WriteModel(model_, R"(fails (int64[1] x) => (float[1] y) <float[2] table = {1, 2}> {
                          y = Gather(table, x)
                        })");
  WriteTensor(input_, Tensor::Of<int64_t>({1}, {5}));
  const Outcome outcome = Weft(Run({}));
  EXPECT_NE(outcome.status, 0);
  EXPECT_TRUE(absl::StrContains(outcome.err, "Gather")) << outcome.err;
  EXPECT_EQ(Trace(path_).CountSlices("kernel"), 1);
}

TEST_F(TraceTest, LosesNothingElseIfItCannotBeWritten) {
  WriteFile(path_, "old");
  const std::string output = folder_ / "y.npy";
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight = {.rlim_cur = 64 * 1024, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  Process run(Run({"--repeat", "100", "--output", output}));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);

  const Outcome outcome = run.Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(absl::StrContains(outcome.err, "File too large")) << outcome.err;
  EXPECT_EQ(Contents(path_), "old");
  EXPECT_TRUE(rotation_.IsRightInFile(output));
}

// Once it has reported an epoch, there are steps to show.
bool AwaitEpoch(const Process& trainer) {
  return Eventually([&] { return absl::StrContains(trainer.output_so_far(), "epoch 1"); });
}

TEST_F(TraceTest, IsWrittenOnAnInterruptAndNotBefore) {
  WriteFile(path_, "old");
  Process trainer(Train({"--local", "2", "--epochs", "100000000"}));
  ASSERT_TRUE(AwaitEpoch(trainer));
  EXPECT_EQ(Contents(path_), "old");
  kill(trainer.pid(), SIGINT);
  EXPECT_EQ(trainer.Wait().status, 130);
  EXPECT_FALSE(Trace(path_).Sends(1, 0).empty());
}

TEST_F(TraceTest, ASecondInterruptDoesNotWaitForIt) {
  WriteFile(path_, "old");
  const WorkerProcess worker;
  Process trainer(Train({"--cluster", worker.address(), "--epochs", "100000000"}));
  ASSERT_TRUE(AwaitEpoch(trainer));
  // The trace now waits until the worker counts as lost.
  kill(worker.pid(), SIGSTOP);
  ASSERT_EQ(waitpid(worker.pid(), nullptr, WUNTRACED), worker.pid());
  // Signals that are close count as one, so there is no telling which is the second.
  int status = Outcome::kStillRunning;
  Eventually([&] {
    kill(trainer.pid(), SIGINT);
    status = trainer.Wait(absl::Milliseconds(50)).status;
    return status != Outcome::kStillRunning;
  });
  EXPECT_EQ(status, 130);
  EXPECT_TRUE(Contents(path_) == "old");
}

TEST_F(TraceTest, SaysWhatALostWorkerTookWithIt) {
  Process trainer(Train({"--local", "2", "--epochs", "100000000", "--reconnect", "60"}));
  ASSERT_TRUE(AwaitEpoch(trainer));
  kill(ChildrenOf(trainer.pid()).at(0), SIGKILL);
  ASSERT_TRUE(
      Eventually([&] { return absl::StrContains(trainer.errors_so_far(), "reconnected"); }));
  kill(trainer.pid(), SIGINT);
  const Outcome outcome = trainer.Wait();
  EXPECT_TRUE(absl::StrContains(outcome.err, "warning: the trace may lack")) << outcome.err;
  EXPECT_TRUE(absl::StrContains(Trace(path_).file["otherData"]["omissions"].dump(), "may lack"));
}

TEST_F(TraceTest, ChecksThePathBeforeItDials) {
  const HeldPort port(/*listening=*/true);
  const std::string output = folder_ / "y.npy";
  const std::map<std::string, std::string> refusals = {
      {folder_ / "no/trace.json", "does not exist"},
      {folder_.path(), "a folder"},
      {folder_ / "./model.onnx", "also the model"},
      {input_, "also an --input"},
      {output, "also --output"}};
  for (const auto& [path, reason] : refusals) {
    const Words flags = {"--cluster", port.address(), "--output", output, "--trace", path};
    EXPECT_TRUE(Failed(Weft(Run(flags)), 2, {"--trace", reason}));
  }
  EXPECT_TRUE(Failed(Weft(Train({"--cluster", port.address(), "--trace", folder_ / "data.npz"})), 2,
                     {"also --data"}));
  EXPECT_FALSE(port.was_dialled());
}

}  // namespace
}  // namespace weft::testing
