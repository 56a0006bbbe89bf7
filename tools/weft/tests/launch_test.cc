// `weft launch`, and Groups of the processes that it starts.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

Words Script(int ranks, const std::string& script) {
  return {"launch", "-n", absl::StrCat(ranks), "--", "sh", "-c", script};
}

Words SortedLines(const std::string& text) {
  Words lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  std::ranges::sort(lines);
  return lines;
}

// What `weft` leaves behind comes to this process, its subreaper.
bool NothingIsLeft() {
  return Eventually([] { return waitpid(-1, nullptr, WNOHANG) < 0; });
}

// Each rank has a child, and an orphan in another session. None ends unless it is made to.
constexpr char kFamily[] = "(setsid sleep 600 &); sleep 600 & echo ready; wait";

bool AllAreReady(const Process& launch, size_t ranks) {
  return Eventually([&] { return SortedLines(launch.output_so_far()).size() == ranks; });
}

TEST(LaunchTest, TellsEachRankWhoItIs) {
  const Outcome outcome = Weft(
      Script(3, "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT"),
      {.environment = {"RANK=9", "MASTER_PORT=1"}});
  ASSERT_TRUE(Succeeded(outcome));
  const Words lines = SortedLines(outcome.out);
  ASSERT_EQ(lines.size(), 3);
  int port = 0;
  ASSERT_TRUE(absl::SimpleAtoi(lines[0].substr(lines[0].find(':') + 1), &port));
  EXPECT_GT(port, 1);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(lines[rank], absl::StrCat(rank, " ", rank, " 3 3 127.0.0.1:", port));
  }
}

TEST(LaunchTest, LeavesTheCommandsOwnFlagsAlone) {
  EXPECT_EQ(Weft({"launch", "-n", "1", "--", "printf", "%s,", "--help", "--", "-n"}).out,
            "--help,--,-n,");
  EXPECT_TRUE(absl::StrContains(Weft({"launch", "--help"}).out, "[FLAGS] -- COMMAND"));
}

TEST(LaunchTest, RefusesBadUsage) {
  EXPECT_TRUE(Failed(Weft({"launch", "-n", "2", "true"}), 2, {"after `--`"}));
  EXPECT_TRUE(Failed(Weft({"launch", "--", "true"}), 2, {"how many ranks"}));
  EXPECT_TRUE(Failed(Weft({"launch", "-n", "0", "--", "true"}), 2, {"-n", "from 1 to 512"}));
  EXPECT_TRUE(Failed(Weft({"launch", "-n", "2", "--", "./absent"}), 2,
                     {"cannot run ./absent", "No such file"}));
}

TEST(LaunchTest, ARankThatSucceedsDoesNotEndTheOthers) {
  const Outcome outcome = Weft(Script(2, "[ $RANK = 0 ] || sleep 1.5; echo $RANK; sleep 600 &"));
  EXPECT_TRUE(Succeeded(outcome));
  EXPECT_EQ(SortedLines(outcome.out), (Words{"0", "1"}));
  EXPECT_TRUE(NothingIsLeft());
}

TEST(LaunchTest, ARankThatFailsEndsAllEvenIfTheyIgnoreTheRequest) {
  EXPECT_TRUE(Failed(Weft(Script(3, "[ $RANK = 1 ] && exit 3; trap '' TERM; sleep 600")), 1,
                     {"rank 1 exited with status 3", "stopped 2 other ranks"}));
  EXPECT_TRUE(Failed(Weft(Script(2, "[ $RANK = 0 ] && kill -9 $$; sleep 600")), 1,
                     {"rank 0 was ended by signal 9"}));
  EXPECT_TRUE(NothingIsLeft());
}

TEST(LaunchTest, CtrlCReachesEachRankOnce) {
  Process launch(Script(2, absl::StrCat("trap 'echo interrupted' INT; ", kFamily, "; wait")));
  ASSERT_TRUE(AllAreReady(launch, 2));
  kill(-launch.pid(), SIGINT);  // As a terminal does.
  const Outcome outcome = launch.Wait();
  EXPECT_EQ(outcome.status, 130);
  EXPECT_EQ(SortedLines(outcome.out), (Words{"interrupted", "interrupted", "ready", "ready"}));
  EXPECT_EQ(ChildrenOf(getpid()), std::vector<pid_t>{});
}

TEST(LaunchTest, NothingOutlivesItHoweverItIsEnded) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    Process launch(Script(2, kFamily));
    ASSERT_TRUE(AllAreReady(launch, 2));
    kill(-launch.pid(), signal);
    EXPECT_EQ(launch.Wait().status, -signal);
    EXPECT_TRUE(NothingIsLeft());
  }
}

class RanksTest : public ::testing::TestWithParam<std::string> {
 protected:
  // The lines of the ranks that lived to print one. A shell hides how each ended from the launcher,
  // which so ends none of the others, and writes that in its place.
  static Words Run(int ranks, const std::string& scenario) {
    const Outcome outcome =
        Weft(Script(ranks, absl::StrCat(DataPath("tools/weft/tests/rank"), " ", scenario, " ",
                                        GetParam(), " || echo $RANK: status $?")));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return SortedLines(outcome.out);
  }

  static void ExpectError(const Words& lines, size_t rank,
                          std::initializer_list<std::string_view> words) {
    ASSERT_LT(rank, lines.size());
    EXPECT_TRUE(FailsWith(absl::UnknownError(lines[rank]), words));
  }
};

TEST_P(RanksTest, AllSendFirstAndTwoGoOnWithoutTheThird) {
  EXPECT_EQ(Run(3, "send_first"), (Words{"0: OK", "1: OK", "2: OK"}));
}

TEST_P(RanksTest, ExitingWithoutClosingIsCleanAndDeliversWhatWasSent) {
  EXPECT_EQ(Run(2, "exit"), Words{"0: OK"});
}

TEST_P(RanksTest, APeerThatDiesWithSendsPendingIsNamedAndClosingEnds) {
  const Words lines = Run(3, "die");
  for (const int rank : {0, 1}) ExpectError(lines, rank, {"UNAVAILABLE", "rank 2 (127.0.0.1:"});
  ExpectError(lines, 2, {"status 137"});
}

TEST_P(RanksTest, APeerThatFreezesIsNamed) {
  ExpectError(Run(2, "freeze"), 0, {"rank 1 (127.0.0.1:", "stopped answering"});
}

TEST_P(RanksTest, ARankWithABatchMoreIsToldWhoLeft) {
  const Words lines = Run(3, "uneven");
  ExpectError(lines, 1, {"1: OK"});
  for (const int rank : {0, 2}) ExpectError(lines, rank, {"rank 1 (127.0.0.1:", "left the group"});
}

TEST_P(RanksTest, RanksThatDisagreeAllSeeBothSidesThoughEachExitsAtOnce) {
  const Words lines = Run(3, "disagree");
  for (const int rank : {0, 1, 2}) ExpectError(lines, rank, {"rank 1", "uint8 [7]", "uint8 [5]"});
}

INSTANTIATE_TEST_SUITE_P(, RanksTest, ::testing::Values("shm", "tcp", "grpc"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace weft::testing
