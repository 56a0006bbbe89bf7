// `weft status`, and SIGTERM to `weft worker`, with real processes.

#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "core/tensorweft.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;

::testing::AssertionResult Has(std::string_view text, std::string_view words) {
  return ::testing::AssertionResult(absl::StrContains(text, words)) << text;
}

Tensor Ones() { return Tensor::Of<float>({2}, {1, 1}); }

// The test is the client of two workers. Its step waits on the second, as the first is frozen.
class HeldStep {
 public:
  explicit HeldStep(const Words& flags = {}) : second_(flags) {
    kill(first_.pid(), SIGSTOP);
    CHECK_EQ(waitpid(first_.pid(), nullptr, WUNTRACED), first_.pid());
    outputs_ = session_.RunAsync({{"x", Ones()}}).value();
  }
  ~HeldStep() { Thaw(); }

  WorkerProcess& first() { return first_; }
  WorkerProcess& second() { return second_; }
  const Session& session() const { return session_; }
  const Buffer& output() const { return outputs_[0]; }

  void Thaw() { kill(first_.pid(), SIGCONT); }

  // Sends the second worker SIGTERM, and waits until it drains.
  bool Terminate() {
    kill(second_.pid(), SIGTERM);
    return Eventually([&] { return absl::StrContains(second_.errors_so_far(), "finishing"); });
  }

 private:
  Session Load() const {
    GraphBuilder builder;
    const auto hidden = builder.Op("Abs", {builder.Input("x", DType::kFloat32, {2})}, {},
                                   {.name = "<h\x1b>", .stage = 0});
    builder.Output("y", builder.Op("Neg", {hidden}, {}, {.stage = 1}));
    const Cluster cluster =
        Cluster::Connect({first_.address(), second_.address()},
                         {.connect_timeout = kPatience, .peer_timeout = 10 * kPatience})
            .value();
    return Session::Create(builder.Build().value(), cluster).value();
  }

  WorkerProcess first_;
  WorkerProcess second_;
  const Session session_ = Load();
  std::vector<Buffer> outputs_;
};

Outcome Status(const std::string& cluster, const Words& flags = {}) {
  return Weft(Words{"status", "--cluster", cluster, "--timeout", "60"} + flags);
}

TEST(StatusCommandTest, ShowsAnotherClientsStepBesideWorkersThatAreFrozenOrDead) {
  HeldStep step({"--memory-limit", "1GiB"});
  const HeldPort dead(/*listening=*/false);
  const std::string all =
      absl::StrCat(step.first().address(), ",", step.second().address(), ",", dead.address());
  Outcome outcome;
  // On a busy machine so short a timeout may pass before any of them has been heard.
  Eventually([&] {
    outcome = Status(all, {"--timeout", "1"});
    return absl::StrContains(outcome.out, "waiting for \"") &&
           absl::StrContains(outcome.out, ": it took the connection") &&
           absl::StrContains(outcome.out, ": Connection refused");
  });
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(Has(outcome.err, "error: no answer from 2 of 3 workers"));
  EXPECT_TRUE(Has(outcome.out, "3 workers, 1 client, 1 step in flight"));
  EXPECT_TRUE(Has(outcome.out, R"(waiting for "<h\033>:0" from worker 0)"));
  EXPECT_TRUE(Has(outcome.out, "\n" + step.first().address() + ": it took the connection"));
  EXPECT_TRUE(Has(outcome.out, "\n" + dead.address() + ": Connection refused"));

  outcome = Status(step.second().address(), {"--json"});
  ASSERT_TRUE(Succeeded(outcome));
  const Json worker = Json::parse(outcome.out)["workers"][0];
  EXPECT_EQ(worker["state"], "serving");
  EXPECT_EQ(worker["pid"], step.second().pid());
  EXPECT_EQ(worker["memory_limit"], 1 << 30);
  EXPECT_EQ(worker["steps_in_flight"], 1);
  ASSERT_EQ(worker["clients"].size(), 1);
  EXPECT_EQ(worker["clients"][0]["worker"], 1);
  EXPECT_EQ(worker["clients"][0]["operations"][0]["is_step"], true);
  EXPECT_EQ(worker["clients"][0]["peers"].size(), 2);

  step.Thaw();
  EXPECT_OK(step.output().TransferFromServer());
}

TEST(StatusCommandTest, NeedsTheToken) {
  const TempFolder folder;
  WriteFile(folder / "token", "the token of the test\n");
  const Words token = {"--token-file", folder / "token"};
  const WorkerProcess worker(token);
  const Outcome refused = Status(worker.address(), {"--json"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_TRUE(Has(refused.err, "needs a token"));
  EXPECT_FALSE(Json::parse(refused.out)["workers"][0].contains("pid"));
  EXPECT_TRUE(Succeeded(Status(worker.address(), token)));
}

TEST(DrainCommandTest, SigtermLetsTheStepInFlightFinish) {
  HeldStep step({"--drain", "1000"});
  ASSERT_TRUE(step.Terminate());
  EXPECT_TRUE(Has(Status(step.second().address()).out, "draining"));
  EXPECT_TRUE(Failed(
      Weft({"run", "examples/digits/model.onnx", "--input", "images=examples/digits/images.npy",
            "--cluster", step.second().address(), "--timeout", "1000"}),
      1, {step.second().address(), "it is shutting down"}));
  absl::Status refusal;
  Eventually([&] { return !(refusal = step.session().RunAsync({{"x", Ones()}}).status()).ok(); });
  EXPECT_TRUE(absl::IsUnavailable(refusal));
  EXPECT_FAILS(refusal, "worker 1", "it is shutting down");

  step.Thaw();
  ASSERT_OK_AND_ASSIGN(const Tensor y, step.output().TransferFromServer());
  EXPECT_EQ(y.ToVector<float>(), std::vector<float>(2, -1));
  const Outcome outcome = step.second().Wait();
  EXPECT_EQ(outcome.status, -SIGTERM);
  EXPECT_EQ(outcome.err, "finishing the steps in flight; interrupt again to stop at once\n");
}

TEST(DrainCommandTest, TheDeadlineEndsIt) {
  HeldStep step({"--drain", "0.1"});
  ASSERT_TRUE(step.Terminate());
  const Outcome outcome = step.second().Wait();
  EXPECT_EQ(outcome.status, -SIGTERM);
  EXPECT_TRUE(Has(outcome.err, "warning: stopping before the clients have finished; see --drain"));
  EXPECT_TRUE(absl::IsUnavailable(step.output().ready().Await()));
}

TEST(DrainCommandTest, ASecondSignalEndsIt) {
  HeldStep step({"--drain", "1000"});
  ASSERT_TRUE(step.Terminate());
  absl::SleepFor(absl::Milliseconds(300));  // Closer signals count as one.
  kill(step.second().pid(), SIGTERM);
  EXPECT_EQ(step.second().Wait().status, -SIGTERM);
}

TEST(DrainCommandTest, SigintAndADeadlineOfZeroDoNotWait) {
  for (const auto& [signal, status] : {std::pair{SIGINT, 130}, {SIGTERM, -SIGTERM}}) {
    HeldStep step({"--drain", signal == SIGINT ? "1000" : "0"});
    kill(step.second().pid(), signal);
    const Outcome outcome = step.second().Wait();
    EXPECT_EQ(outcome.status, status);
    EXPECT_EQ(outcome.err, "");
  }
}

}  // namespace
}  // namespace weft::testing
