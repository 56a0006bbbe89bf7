// Tokens, from the command line: who is served, who is refused, and what is said about it.

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/tensorweft.h"
#include "tools/weft/launch/port.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

// Loopback, but not written in a way that the check of addresses knows as such.
constexpr char kAsIfRemote[] = "127.1";

class AccessTest : public ::testing::Test {
 protected:
  std::string Save(std::string_view name, const std::string& contents) const {
    WriteFile(folder_ / name, contents);
    return folder_ / name;
  }

  // A refusal that waited for this timeout would outlast the test's patience.
  Outcome Run(const std::string& cluster, const Words& flags, const Words& variables = {}) const {
    return Weft(
        Words{"run", "examples/digits/model.onnx", "--input", "images=examples/digits/images.npy",
              "--cluster", cluster, "--timeout", "1000"} +
            flags,
        {.environment = variables});
  }

  const TempFolder folder_;
  const std::string token_ = "the token of the test";
  const Words right_ = {"--token-file", Save("right", token_ + "\n")};
  const Words wrong_ = {"--token-file", Save("wrong", "the token of another test\n")};
};

TEST_F(AccessTest, WorkersServeOnlyThoseWithTheirToken) {
  const WorkerProcess first(right_);
  const WorkerProcess second({"--token-file", Save("windows", "\xEF\xBB\xBF" + token_ + "\r\n")});
  EXPECT_TRUE(Failed(Run(first.address(), {}), 1, {first.address(), "needs a token"}));
  EXPECT_TRUE(Failed(Run(first.address(), wrong_), 1, {first.address(), "token differs"}));

  const std::string both = first.address() + "," + second.address();
  for (const char* transport : {"shm", "tcp", "grpc"}) {
    EXPECT_TRUE(Succeeded(Run(both, right_ + Words{"--transport", transport}))) << transport;
  }
  EXPECT_TRUE(Succeeded(Run(both, {}, {"WEFT_TOKEN=" + token_})));

  const std::string log = first.errors_so_far();
  EXPECT_TRUE(absl::StrContains(log, "refused a caller at 127.0.0.1:")) << log;
  EXPECT_FALSE(absl::StrContains(log, "InitializeLog")) << log;
  EXPECT_FALSE(absl::StrContains(log, "the token of")) << log;
}

TEST_F(AccessTest, AClientWithATokenTrustsNoWorkerWithout) {
  const WorkerProcess worker;
  EXPECT_TRUE(Failed(Run(worker.address(), right_), 1, {worker.address(), "has no token"}));
  EXPECT_TRUE(Succeeded(Run(worker.address(), {})));
}

TEST_F(AccessTest, BadCredentialsAreFoundBeforeAnyoneIsDialled) {
  const HeldPort unused(/*listening=*/true);
  const std::pair<Words, std::string> cases[] = {
      {{"--token-file", folder_ / "absent"}, folder_ / "absent"},
      {{"--token-file", Save("blank", "\n")}, "is empty"},
      {{"--token-file", Save("short", "password")}, "16 to"},
      {{"--tls-cert", "a.pem", "--tls-key", "a.key"}, "--tls-ca"},
      {{"--token", token_}, "--token-file"},
  };
  for (const auto& [flags, complaint] : cases) {
    EXPECT_TRUE(Failed(Run(unused.address(), flags), 2, {complaint}));
    EXPECT_TRUE(Failed(Weft(Words{"worker"} + flags), 2, {complaint}));
  }
  EXPECT_FALSE(unused.was_dialled());
}

TEST_F(AccessTest, ListeningBeyondLoopbackTakesOneOfThreeWays) {
  const Words listen = {"worker", "--listen", absl::StrCat(kAsIfRemote, ":0")};
  EXPECT_TRUE(Failed(Weft(listen), 2, {kAsIfRemote, "--token-file", "--tls-cert", "--insecure"}));
  for (const Words& flags : {right_, Words{"--insecure"}}) {
    const Process worker(listen + flags);
    EXPECT_TRUE(Eventually([&] { return worker.output_so_far().starts_with("listening on"); }))
        << worker.errors_so_far();
  }
}

TEST_F(AccessTest, ALocalClusterMakesItsOwnTokenAndShowsItToNobody) {
  ASSERT_OK_AND_ASSIGN(
      const Cluster cluster,
      Cluster::Local(1, {.threads = 1,
                         .connect_timeout = kPatience,
                         .peer_timeout = kPatience,
                         .worker_command = {DataPath("tools/weft/weft"), "worker"}}));
  ASSERT_OK_AND_ASSIGN(const std::vector<WorkerStats> stats, cluster.Stats());
  EXPECT_TRUE(Failed(Run(stats[0].address, {}), 1, {"needs a token"}));
  EXPECT_TRUE(Failed(Run(stats[0].address, right_), 1, {"token differs"}));
  for (const char* file : {"/cmdline", "/environ"}) {
    const std::string text = Contents(absl::StrCat("/proc/", stats[0].pid, file));
    EXPECT_FALSE(text.empty());
    EXPECT_FALSE(absl::StrContains(text, "WEFT_TOKEN") || absl::StrContains(text, "--token"));
  }
  EXPECT_OK(cluster.Stats());
}

TEST_F(AccessTest, RanksWithoutTheTokenAreRefusedAndTheGroupStillForms) {
  const cli::ReservedPort port = cli::ReservedPort::OnLoopback().value();
  const Words bench = {"bench", "--transport", "tcp", "--largest", "1MiB", "--timeout", "1000"};
  const auto as_rank = [&](int rank) -> ProcessOptions {
    return {.environment = {absl::StrCat("RANK=", rank), "WORLD_SIZE=2",
                            absl::StrCat("MASTER_ADDR=", kAsIfRemote),
                            absl::StrCat("MASTER_PORT=", port.number())}};
  };
  EXPECT_TRUE(Failed(Weft(bench, as_rank(0)), 2, {"--token-file", "--tls-cert", "--insecure"}));

  Process master(bench + right_, as_rank(0));
  EXPECT_TRUE(
      Failed(Weft(bench + Words{"--insecure"}, as_rank(1)), 1, {"rank 0", "needs a token"}));
  EXPECT_TRUE(Failed(Weft(bench + wrong_, as_rank(1)), 1, {"rank 0", "token differs"}));
  EXPECT_TRUE(Succeeded(Weft(bench + right_, as_rank(1))));
  EXPECT_EQ(master.Wait().status, 0);
}

TEST_F(AccessTest, EachLaunchMakesATokenThatItsRanksInsistOn) {
  const Words show = {"launch", "-n", "2", "--", "sh", "-c", "echo $WEFT_LAUNCH_TOKEN"};
  const Words tokens = absl::StrSplit(Weft(show).out + Weft(show).out, '\n', absl::SkipEmpty());
  ASSERT_EQ(tokens.size(), 4);
  EXPECT_EQ(tokens[0], tokens[1]);
  EXPECT_NE(tokens[1], tokens[2]);

  const Outcome outcome =
      Weft({"launch", "-n", "2", "--", "sh", "-c",
            "[ $RANK = 0 ] || unset WEFT_LAUNCH_TOKEN; exec $0 bench --timeout 1000",
            DataPath("tools/weft/weft")});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(absl::StrContains(outcome.err, "needs a token")) << outcome.err;
}

}  // namespace
}  // namespace weft::testing
