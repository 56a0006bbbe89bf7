#include <atomic>
#include <chrono>
#include <future>

#include "core/base/testing.h"
#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/control.h"
#include "plugins/nccl/tests/test_ranks.h"

namespace weft::plugin::nccl {
namespace {

using nccl_double::ControlsOf;
using testing::Eventually;
using Failure = OnDoubles;

constexpr std::chrono::milliseconds kSettle(100);

// Starts a transfer that is numbered, and on both streams, but whose sender's kernel never begins.
Outcome StartStuckTransfer(TestRanks& ranks, int from, int to) {
  ControlsOf(from).stalled = true;
  const std::string options = ranks[from].Offer(to, 1, ranks[from].Buffer(8, 5)).options();
  const Outcome fetched = ranks[to].Fetch(from, 1, ranks[to].Buffer(8, 0), options);
  EXPECT_TRUE(Eventually([&] {
    return fetched.fired() || (ControlsOf(from).kernels > 0 && ControlsOf(to).kernels > 0);
  }));
  return fetched;
}

TEST_F(Failure, AnAsynchronousErrorEndsTheTeamEverywhere) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  const Outcome bystander = ranks[0].Run(Sum(1, ranks[0].Buffer(4, 1)));
  const Outcome fetched = StartStuckTransfer(ranks, 1, 2);
  ControlsOf(2).async_error = ncclSystemError;
  EXPECT_FAILS(fetched.Wait(), "rank 2", "system error");
  EXPECT_FAILS(bystander.Wait(), "rank 2", "system error");
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_FAILS(ranks[rank].AwaitFailure(), "rank 2", "system error");
    EXPECT_EQ(ControlsOf(rank).communicators, 0);
  }
  EXPECT_EQ(ranks[0].failures().front().first, 2) << "the culprit comes first";
  EXPECT_FAILS(ranks[0].Run(Sum(2, {})).Wait(), "system error");
}

TEST_F(Failure, BuffersAreHeldUntilTheAbortedStreamHasDrained) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  ControlsOf(0).stalled = true;
  const Outcome other = ranks[1].Run(Sum(1, ranks[1].Buffer(4, 1)));
  const Outcome summed;
  ranks[0].transport().collectives()->Run(1, Sum(1, ranks[0].Buffer(4, 1)), [&](Status status) {
    EXPECT_EQ(ControlsOf(0).communicators, 0);
    EXPECT_EQ(ControlsOf(0).kernels, 0);
    EXPECT_TRUE(ranks[0].failures().empty());
    summed.Done()(std::move(status));
  });
  ASSERT_TRUE(Eventually([] { return ControlsOf(0).kernels > 0; }));
  ControlsOf(0).async_error = ncclInternalError;
  EXPECT_FAILS(summed.Wait(), "internal error");
  EXPECT_FALSE(other.Wait().ok());
}

TEST_F(Failure, AStuckOperationIsAbortedAtTheDeadline) {
  TestRanks ranks({.devices = {0, 1}, .timeout_ms = "3000"});
  ASSERT_TRUE(ranks.Join());
  const Outcome fetched = StartStuckTransfer(ranks, 0, 1);
  const Outcome released = ranks[0].Release(1, 1);
  EXPECT_FAILS(fetched.Wait(), "waited 3000 ms for a transfer with rank");
  EXPECT_OK(released.Wait());
  EXPECT_EQ(ranks[0].AwaitFailure().code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_F(Failure, ACallThatIsRefusedHalfWayThroughAGroupHangsNobody) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  ControlsOf(1).calls_until_error = 3;
  std::vector<Outcome> outcomes;
  for (int rank = 0; rank < 3; ++rank) {
    outcomes.push_back(ranks[rank].Run({.id = 1,
                                        .kind = Collective::Kind::kAllToAll,
                                        .input = ranks[rank].Buffer(3, 1),
                                        .output = ranks[rank].Buffer(3, 0)}));
  }
  EXPECT_FAILS(outcomes[1].Wait(), "issuing an NCCL group failed: invalid argument");
  for (const Outcome& outcome : outcomes) EXPECT_FALSE(outcome.Wait().ok());
}

TEST_F(Failure, AKernelThatEndsBecauseItsPeerAbortedIsNoSuccess) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  const Outcome fetched = StartStuckTransfer(ranks, 0, 1);
  ranks.Hold(0, 1);
  ASSERT_OK(ranks[0].Disconnect(1).Wait());
  ASSERT_TRUE(Eventually([] { return ControlsOf(1).kernels == 0; }));
  EXPECT_FALSE(fetched.WaitFor(kSettle));
  ASSERT_OK(ranks[1].Disconnect(0).Wait());
  EXPECT_FAILS(fetched.Wait(), "lost its connection to rank 0");
}

TEST_F(Failure, AKernelThatEndsBecauseALaterGroupFailedIsNoSuccess) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  const Outcome fetched = StartStuckTransfer(ranks, 0, 1);
  ControlsOf(0).launch_fails = true;
  for (const int rank : {0, 1}) ranks[rank].Run(Sum(1, ranks[rank].Buffer(4, 1)));
  EXPECT_FALSE(fetched.Wait().ok());
}

TEST_F(Failure, APeerThatDiesWithoutAWordIsNoticedByNccl) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  ranks.Hold(0, 1);
  ranks.Hold(1, 0);
  ASSERT_OK(ranks[0].Disconnect(1).Wait());
  const Outcome summed = ranks[1].Run(Sum(1, ranks[1].Buffer(4, 1)));
  ASSERT_TRUE(Eventually([&] { return ranks.waiting(1, 0) > 0; }));
  ranks[1].Forge(0, CollectiveOrder{3, 1});  // Its last act.
  EXPECT_FAILS(summed.Wait(), "remote error");
  EXPECT_FAILS(ranks[1].AwaitFailure(), "remote error");
}

TEST_F(Failure, LosingAMemberEndsTheTeamAndBlamesIt) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  const Outcome waiting = ranks[1].Run(Sum(1, ranks[1].Buffer(4, 1)));
  ASSERT_OK(ranks[0].Disconnect(2).Wait());
  EXPECT_FAILS(waiting.Wait(), "lost its connection to rank 2");
  ASSERT_FALSE(ranks[1].AwaitFailure().ok());
  EXPECT_EQ(ranks[1].failures().front().first, 2);
}

TEST_F(Failure, LeavingFailsWhatIsInFlightButBreaksNoConnection) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  const Outcome fetched = StartStuckTransfer(ranks, 1, 2);
  ranks.Hold(1, 2);
  ASSERT_OK(ranks[0].Leave().Wait());
  EXPECT_FAILS(fetched.Wait(), "rank 0 left");
  for (int rank = 0; rank < 3; ++rank) {
    ASSERT_OK(ranks[rank].Leave().Wait());
    EXPECT_TRUE(ranks[rank].failures().empty());
  }
}

TEST_F(Failure, ARankMayLeaveAsSoonAsItsOwnCollectiveIsDone) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  ranks.Hold(2, 1);
  std::vector<TensorView> data;
  std::vector<Outcome> sums;
  for (int rank = 0; rank < 3; ++rank) {
    sums.push_back(ranks[rank].Run(Sum(1, data.emplace_back(ranks[rank].Buffer(1, rank)))));
  }
  ASSERT_OK(sums[0].Wait());
  EXPECT_FALSE(sums[1].fired()) << "it has not heard that rank 2's GPU finished";
  ASSERT_OK(ranks[0].Leave().Wait());
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_OK(sums[rank].Wait());
    EXPECT_EQ(Contents(data[rank]), std::vector{3});
  }
}

TEST_F(Failure, LeaveWaitsUntilTheDeviceHasLetGoOfAReadyEvent) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  std::shared_ptr<void> blocked = ranks[0].BlockStream();
  const Outcome summed = ranks[0].Run(Sum(1, ranks[0].Buffer(4, 1)));
  const Outcome left = ranks[0].Leave();
  EXPECT_FALSE(left.WaitFor(kSettle) || summed.fired());
  blocked.reset();
  EXPECT_OK(left.Wait());
  EXPECT_TRUE(summed.fired());
}

TEST_F(Failure, AnAllocationThatWaitsForAStuckKernelDoesNotPreventTheAbort) {
  TestRanks ranks({{6, 1}});
  ASSERT_TRUE(ranks.Join());
  Device& device = ranks[0].device();
  ASSERT_OK_AND_ASSIGN(Tensor spare, Tensor::Allocate(DType::kInt32, {1 << 20}, device));
  const TensorView data = ranks[0].Buffer(2 << 20, 1);
  ControlsOf(6).stalled = true;
  const Outcome stuck = ranks[0].Run(Sum(2, ranks[0].Buffer(4, 1)));
  ranks[1].Run(Sum(2, ranks[1].Buffer(4, 1)));
  ASSERT_TRUE(Eventually([] { return ControlsOf(6).kernels > 0; }));

  // The GPU is full, so the pool frees the spare's arena, and cudaFree waits for every kernel.
  spare = {};
  const uint64_t memory = device.usage()->total_bytes;
  cuda_double::SetMemory(6, 0);
  std::atomic<bool> freeing = false;
  const std::shared_ptr<void> watch = device.WatchArenas([&](uint64_t) { freeing = true; });
  const Outcome exchanged =
      ranks[0].Run({.id = 3, .kind = Collective::Kind::kAllToAll, .input = data, .output = data});
  EXPECT_TRUE(Eventually([&] { return freeing.load(); }));
  EXPECT_OK(ranks[0].Leave().Wait());
  EXPECT_FAILS(stuck.Wait(), "rank 0 left");
  EXPECT_FAILS(exchanged.Wait(), "rank 0 left");
  cuda_double::SetMemory(6, memory);
}

TEST_F(Failure, AMessageThatNoCorrectRankCouldSendEndsTheTeam) {
  const Status cause(Code::kInternal, "x");
  struct Case {
    int from;
    Message message;
  };
  const Case cases[] = {
      {0, Hello{}},
      {0, Vote{0, 3, "again"}},
      {0, UniqueId{"again"}},
      {0, WantRefused{1, cause}},
      {0, TransferReady{2, 1}},
      {0, TransferOrder{9, {}}},
      {0, TransferOrder{9, {{1, 2, 1}}}},  // On offer, but not wanted.
      {0, TransferOrder{9, {{-7, 1, 1}}}},
      {0, TransferOrder{9, {{0, 2, 1}}}},
      {0, CollectiveReady{1, "x"}},
      {0, CollectiveOrder{9, 2}},
      {0, CollectiveRefused{2, cause}},
      {2, CollectiveOrder{9, 1}},
      {2, End{cause, 3, 0}},
  };
  for (const auto& [from, message] : cases) {
    SCOPED_TRACE(message.index());
    TestRanks ranks({{0, 1, 2}});
    ASSERT_TRUE(ranks.Join());
    ASSERT_OK(ranks[1].Offer(2, 1, ranks[1].Buffer(4, 1)).Wait());
    const Outcome summed = ranks[1].Run(Sum(1, ranks[1].Buffer(4, 1)));
    ranks[1].Forge(from, message);
    EXPECT_FAILS(summed.Wait(), "broke the nccl transport's protocol");
    ASSERT_FALSE(ranks[1].AwaitFailure().ok());
    EXPECT_EQ(ranks[1].failures().front().first, from);
  }
}

TEST_F(Failure, AFloodIsReportedWhileTheTeamsThreadIsHeldUp) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  std::promise<void> resume;
  ranks[0].transport().TransportOptionsFromTensor(
      2, 1, ranks[0].Buffer(4, 1),
      [resumed = resume.get_future()](const Status&, TransportOptions) { resumed.wait(); });
  for (int i = 0; i < 20'000; ++i) ranks[0].Forge(1, CollectiveReady{1, std::string(4000, 'x')});
  const auto failures = ranks[0].failures();
  resume.set_value();
  ASSERT_EQ(failures.size(), 1);
  EXPECT_FAILS(failures[0].second, "too much");
}

TEST_F(Failure, GibberishAndFloodsAreReported) {
  TestRanks ranks({{0, 1}});
  ranks[0].transport().OnTwinMessage(2, "gibberish");
  EXPECT_FAILS(ranks[0].AwaitFailure(), "malformed");
  for (int i = 0; i < 1000; ++i) ranks[1].Forge(0, Finished{1});
  EXPECT_FAILS(ranks[1].AwaitFailure(), "too much");
}

}  // namespace
}  // namespace weft::plugin::nccl
