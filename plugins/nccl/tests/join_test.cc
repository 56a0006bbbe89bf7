#include <chrono>
#include <memory>
#include <thread>

#include "core/base/testing.h"
#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/control.h"
#include "plugins/nccl/tests/test_ranks.h"

namespace weft::plugin::nccl {
namespace {

using nccl_double::ControlsOf;
using Joining = OnDoubles;

constexpr std::chrono::milliseconds kSettle(100);

// Begins a Leave that cannot end until the result is destroyed.
std::shared_ptr<void> LeaveSlowly(TestRank& rank) {
  std::shared_ptr<void> blocked = rank.BlockStream();
  rank.Run(Sum(1, rank.Buffer(4, 1)));
  rank.Leave();
  return blocked;
}

TEST_F(Joining, StartsNcclOnlyAfterEveryVoteAndWarmsEveryDirection) {
  TestRanks ranks({{0, 1, 2}});
  const uint64_t sends = ControlsOf(1).sends;
  const Outcome last = ranks[2].Join();
  const Outcome first = ranks[0].Join();
  EXPECT_FALSE(first.WaitFor(kSettle));
  EXPECT_EQ(ControlsOf(0).communicators + ControlsOf(2).communicators, 0);
  EXPECT_FAILS(ranks[0].Run(Sum(1, {})).Wait(), "not been joined");
  ASSERT_OK(ranks[1].Join().Wait());
  ASSERT_OK(first.Wait());
  ASSERT_OK(last.Wait());
  EXPECT_EQ(ControlsOf(1).sends - sends, 3);
}

TEST_F(Joining, LeavesTheThreadAsleep) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  ASSERT_TRUE(ranks.Moves(0, 1));
  const uint64_t polls = ControlsOf(0).polls + ControlsOf(1).polls;
  std::this_thread::sleep_for(kSettle);
  EXPECT_EQ(ControlsOf(0).polls + ControlsOf(1).polls, polls);
}

TEST_F(Joining, ASecondTeamOnAGpuFailsOnAllRanksAndHarmsNothing) {
  TestRanks first({{0, 1}});
  TestRanks second({{2, 1, 3}});
  ASSERT_TRUE(first.Join());
  for (const absl::Status& status : second.JoinAll()) {
    EXPECT_FAILS(status, "rank 1", "GPU 1 already serves an NCCL team");
  }
  for (const absl::Status& status : first.JoinAll(2)) EXPECT_FAILS(status, "already in a team");
  EXPECT_TRUE(first.Moves(1, 0));

  ASSERT_OK(first[1].Leave().Wait());
  ASSERT_TRUE(second.Join(2));
  EXPECT_TRUE(second.Moves(2, 1));
  for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(second[rank].failures().empty());
}

TEST_F(Joining, WaitsForATeamThatIsLeavingTheGpu) {
  TestRanks first({{0, 1}});
  TestRanks second({{0, 2}});
  ASSERT_TRUE(first.Join());
  std::shared_ptr<void> leaving = LeaveSlowly(first[0]);
  const Outcome joined[] = {second[0].Join(), second[1].Join()};
  EXPECT_FALSE(joined[0].WaitFor(kSettle));
  EXPECT_EQ(ControlsOf(2).communicators, 0);
  leaving.reset();
  for (const Outcome& outcome : joined) ASSERT_OK(outcome.Wait());
  EXPECT_TRUE(second.Moves(0, 1));
}

TEST_F(Joining, MayFollowLeaveAtOnceWithTheSamePeers) {
  TestRanks ranks({{0, 1}});
  for (TeamId team = 1; team <= 5; ++team) {
    ASSERT_TRUE(ranks.Join(team));
    ASSERT_TRUE(ranks.Moves(0, 1));
    for (const int rank : {0, 1}) ranks[rank].Leave(team);
  }
}

TEST_F(Joining, AWaitForALeavingTeamEndsAtTheDeadlineOrWithLeave) {
  TestRanks first({{0, 1}});
  TestRanks second({.devices = {0, 2}, .timeout_ms = "200"});
  TestRanks third({{0, 2}});
  ASSERT_TRUE(first.Join());
  const std::shared_ptr<void> leaving = LeaveSlowly(first[0]);
  EXPECT_FAILS(second[0].Join().Wait(), "200 ms for an earlier team to leave GPU 0");
  const Outcome joined = third[0].Join();
  ASSERT_OK(third[0].Leave().Wait());
  EXPECT_FAILS(joined.Wait(), "rank 0 left");
}

TEST_F(Joining, ReleaseAndDisconnectStillWaitForThePeersEarlierTeam) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  ASSERT_OK(ranks[0].Offer(1, 1, ranks[0].Buffer(4, 1)).Wait());
  std::shared_ptr<void> leaving = LeaveSlowly(ranks[0]);
  const Outcome joined = ranks[0].Join(2);
  const Outcome released = ranks[0].Release(1, 1);
  const Outcome disconnected = ranks[0].Disconnect(1);
  EXPECT_FAILS(joined.Wait(), "lost its connection");
  EXPECT_FALSE(disconnected.WaitFor(kSettle) || released.fired());
  leaving.reset();
  EXPECT_OK(released.Wait());
  EXPECT_OK(disconnected.Wait());
}

TEST_F(Joining, TwoRanksOnOneGpuFailEverywhere) {
  TestRanks ranks({{0, 1, 1}});
  for (const absl::Status& status : ranks.JoinAll()) EXPECT_FAILS(status, "GPU 1 already serves");
}

TEST_F(Joining, RanksOfTwoProcessesOnOneGpuAreRefusedBeforeNcclStarts) {
  TestRanks ranks({{0, 1, 2}});
  const Outcome joined = ranks[0].Join();
  for (const int rank : {1, 2}) ranks[0].Forge(rank, Vote{rank, 3, "one GPU"});
  EXPECT_FAILS(joined.Wait(), "ranks 1 and 2 share GPU");
}

TEST_F(Joining, RanksMustAgreeOnTheTeam) {
  TestRanks ranks({{0, 1}});
  const Outcome joined = ranks[0].Join();
  ranks[0].Forge(1, Vote{1, 3, "a GPU"});
  EXPECT_FAILS(joined.Wait(), "rank 1 of 2 joined as rank 1 of 3");
}

TEST_F(Joining, AFullGpuFailsEveryRankAtOnce) {
  TestRanks ranks({{0, 7, 2}});
  const uint64_t memory = ranks[1].device().usage()->total_bytes;
  cuda_double::SetMemory(7, 0);
  for (const absl::Status& status : ranks.JoinAll()) {
    EXPECT_FAILS(status, "rank 1", "GPU 7 has no memory");
  }
  cuda_double::SetMemory(7, memory);
}

TEST_F(Joining, FailsEverywhereIfNcclFailsToStartAnywhereAndMayBeTriedAgain) {
  TestRanks ranks({{0, 1, 2}});
  ControlsOf(2).start_error = ncclSystemError;
  for (const absl::Status& status : ranks.JoinAll()) {
    EXPECT_FAILS(status, "rank 2", "starting NCCL failed: system error");
  }
  ControlsOf(2).start_error = ncclSuccess;
  ASSERT_TRUE(ranks.Join(2));
  EXPECT_TRUE(ranks.Moves(2, 0));
  for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(ranks[rank].failures().empty());
}

TEST_F(Joining, FailsEverywhereIfOneRankGetsTheWrongBytes) {
  TestRanks ranks({{0, 1, 2}});
  ControlsOf(1).corrupts = true;
  for (const absl::Status& status : ranks.JoinAll()) EXPECT_FAILS(status, "rank 1", "wrong bytes");
}

TEST_F(Joining, NamesTheRankThatNeverCame) {
  TestRanks ranks({.devices = {0, 1}, .timeout_ms = "500"});
  EXPECT_FAILS(ranks[0].Join().Wait(), "500 ms", "1 to join", "nccl.timeout_ms");
  // The latecomer is told too.
  EXPECT_FAILS(ranks[1].Join().Wait(), "500 ms");
}

TEST_F(Joining, EndsWithLeaveOrDisconnect) {
  TestRanks ranks({{0, 1, 2}});
  const Outcome left = ranks[0].Join();
  ASSERT_OK(ranks[0].Leave().Wait());
  EXPECT_FAILS(left.Wait(), "rank 0 left");
  const Outcome cut = ranks[0].Join(2);
  ASSERT_OK(ranks[0].Disconnect(2).Wait());
  EXPECT_FAILS(cut.Wait(), "lost its connection to rank 2");
}

TEST_F(Joining, RefusesAMalformedTeam) {
  TestRanks ranks({{0, 1}});
  const TeamInfo teams[] = {{1, 2, 0, {0, 2}}, {1, -1, 0, {0, 2}},   {1, 1, 0, {0, 2}},
                            {1, 0, 0, {}},     {1, 0, 0, {0, 2, 2}}, {1, 0, 0, {0, 9}}};
  for (const TeamInfo& team : teams) {
    const Outcome joined;
    ranks[0].transport().collectives()->Join(team, joined.Done());
    EXPECT_FAILS(joined.Wait(), "cannot join");
  }
}

TEST_F(Joining, NeedsTheSameNcclOnBothHosts) {
  TestRanks ranks({{0}});
  const Outcome connected;
  ranks[0].transport().Connect({9, "NCCL 2.27.0, protocol 1", "secret"}, connected.Done());
  EXPECT_FAILS(connected.Wait(), "2.27.0", ranks[0].transport().endpoint());
}

}  // namespace
}  // namespace weft::plugin::nccl
