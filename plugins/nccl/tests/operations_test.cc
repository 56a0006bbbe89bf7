#include <algorithm>
#include <bit>
#include <chrono>
#include <functional>
#include <numeric>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/base/testing.h"
#include "plugins/nccl/double/control.h"
#include "plugins/nccl/tests/test_ranks.h"

namespace weft::plugin::nccl {
namespace {

using nccl_double::ControlsOf;
using testing::Eventually;
using Kind = Collective::Kind;
using Values = std::vector<int32_t>;
using Operations = OnDoubles;

constexpr std::chrono::milliseconds kSettle(100);
constexpr int32_t kInt32 = static_cast<int32_t>(DType::kInt32);

// One collective of sums, and what it should give each rank.
struct Plan {
  Values Input(int rank) const {
    if (kind == Kind::kBroadcast && rank != root) return {};
    Values values(share * (kind == Kind::kReduceScatter || kind == Kind::kAllToAll ? ranks : 1));
    std::iota(values.begin(), values.end(), id * 100'000 + rank * 10'000);
    return values;
  }

  Values Output(int rank) const {
    if (kind == Kind::kBroadcast) return Input(root);
    if (kind == Kind::kReduce && rank != root) return {};
    const bool gathers = kind == Kind::kAllGather || kind == Kind::kAllToAll;
    const size_t first = kind == Kind::kReduceScatter || kind == Kind::kAllToAll ? rank * share : 0;
    Values values(gathers ? share * ranks : share);
    for (int from = 0; from < ranks; ++from) {
      const Values input = Input(from);
      for (size_t i = 0; i < share; ++i) values[gathers ? from * share + i : i] += input[first + i];
    }
    return values;
  }

  Collective For(int rank, TestRank& host) const {
    const TensorView input = host.Buffer(Input(rank));
    const size_t count = Output(rank).size();
    const bool shared = in_place && count * sizeof(int32_t) == input.size;
    return {id,
            kind,
            Collective::Reduction::kSum,
            kInt32,
            root,
            input,
            shared ? input : host.Buffer(count, -1)};
  }

  uint64_t id;
  Kind kind;
  int ranks;
  int root;
  size_t share;
  bool in_place;
};

TEST_F(Operations, EachCollectiveIsRightForEachSizeOfTeam) {
  for (const int size : {1, 2, 3, 5}) {
    std::vector<int> devices(size);
    std::iota(devices.begin(), devices.end(), 0);
    TestRanks ranks({devices});
    ASSERT_TRUE(ranks.Join());
    for (uint64_t id = 0; id < 18; ++id) {
      SCOPED_TRACE(absl::StrCat(size, " ranks, case ", id));
      const Plan plan = {id,       static_cast<Kind>(id % 6), size,
                         size - 1, id < 12 ? 37u : 0u,        id >= 6};
      std::vector<Collective> calls;
      std::vector<Outcome> outcomes;
      for (int rank = 0; rank < size; ++rank) {
        outcomes.push_back(ranks[rank].Run(calls.emplace_back(plan.For(rank, ranks[rank]))));
      }
      for (int rank = 0; rank < size; ++rank) {
        ASSERT_OK(outcomes[rank].Wait());
        EXPECT_EQ(Contents(calls[rank].output), plan.Output(rank));
      }
    }
  }
}

TEST_F(Operations, EachTypeAndReductionReachesNccl) {
  using enum Collective::Reduction;
  struct Case {
    DType type;
    Collective::Reduction reduction;
    Values a, b, result;
  };
  const auto bits = [](float value) { return std::bit_cast<int32_t>(value); };
  const Case cases[] = {
      {DType::kInt8, kMin, {0x01ff}, {0x0200}, {0x01ff}},
      {DType::kUint8, kMin, {0x01ff}, {0x0200}, {0x0100}},
      {DType::kInt32, kMax, {-1}, {2}, {2}},
      {DType::kUint32, kMax, {-1}, {2}, {-1}},
      {DType::kInt64, kMin, {0, -1}, {5, 0}, {0, -1}},
      {DType::kUint64, kMin, {0, -1}, {5, 0}, {5, 0}},
      {DType::kFloat16, kSum, {0x3c00}, {0x4000}, {0x4200}},
      {DType::kBfloat16, kSum, {0x3f80}, {0x4000}, {0x4040}},
      {DType::kFloat32, kMean, {bits(1)}, {bits(4)}, {bits(2.5)}},
      {DType::kFloat64, kProduct, {0, 0x40000000}, {0, 0x40080000}, {0, 0x40180000}},
  };
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  uint64_t id = 0;
  for (const Case& test : cases) {
    const auto call = [&](const TensorView& data) {
      return Collective{
          id, Kind::kAllReduce, test.reduction, static_cast<int32_t>(test.type), 0, data, data};
    };
    const TensorView data = ranks[0].Buffer(test.a);
    const Outcome first = ranks[0].Run(call(data));
    ASSERT_OK(ranks[1].Run(call(ranks[1].Buffer(test.b))).Wait());
    ASSERT_OK(first.Wait());
    EXPECT_EQ(Contents(data), test.result) << "case " << id;
    ++id;
  }

  const auto supports = [&](Kind kind, Collective::Reduction reduction, DType type) {
    return ranks[0].transport().collectives()->Supports(
        {0, kind, reduction, static_cast<int32_t>(type)});
  };
  EXPECT_TRUE(supports(Kind::kAllGather, kSum, DType::kBool));
  EXPECT_FALSE(supports(Kind::kAllReduce, kSum, DType::kInt16));
  EXPECT_FALSE(supports(Kind::kAllReduce, kMax, DType::kFloat32));
  EXPECT_FALSE(supports(Kind::kReduce, kMean, DType::kInt32));
}

TEST_F(Operations, AWrongCallFailsEveryRankAndLeavesTheTeamWell) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  const std::pair<std::function<void(Collective&)>, std::string> faults[] = {
      {[](Collective& call) { call.input.size = call.output.size = 8; }, "all-reduce of 8 bytes"},
      {[](Collective& call) { call.reduction = Collective::Reduction::kMax; }, "max"},
      {[](Collective& call) { call.output.size = 8; }, "do not suit"},
      {[](Collective& call) { call.input.size = call.output.size = 7; }, "whole"},
      {[](Collective& call) { call.input.kind = MemoryKind::kHost; }, "team's GPU"},
      {[](Collective& call) { call.output.device = 0; }, "team's GPU"},
      {[](Collective& call) { call.kind = static_cast<Kind>(99); }, "lacks this collective"},
      {[](Collective& call) { call.kind = Kind::kReduce, call.root = 2; }, "only 2 ranks"},
      {[](Collective& call) { call.output.data = static_cast<char*>(call.input.data) + 4; },
       "overlap"},
  };
  uint64_t id = 0;
  for (const auto& [spoil, words] : faults) {
    Collective wrong = Sum(++id, ranks[1].Buffer(4, 1));
    spoil(wrong);
    const Outcome innocent = ranks[0].Run(Sum(id, ranks[0].Buffer(4, 1)));
    EXPECT_FAILS(ranks[1].Run(wrong).Wait(), words);
    EXPECT_FAILS(innocent.Wait(), "rank 1", words);
  }
  EXPECT_TRUE(ranks.Moves(0, 1));
}

TEST_F(Operations, ASourceOrDestinationThatIsNotReadyHoldsNothingElseUp) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  const TensorView early = ranks[0].Buffer(4, 2);
  std::shared_ptr<void> blocked = ranks[0].BlockStream();
  const TensorView incoming = ranks[0].Buffer(4, 0);
  const TensorView outgoing = ranks[1].Buffer(4, 0);
  const Outcome late_source =
      ranks[1].Fetch(0, 1, outgoing, ranks[0].Offer(1, 1, ranks[0].Buffer(4, 1)).options());
  const Outcome late_destination =
      ranks[0].Fetch(1, 1, incoming, ranks[1].Offer(0, 1, ranks[1].Buffer(4, 3)).options());
  EXPECT_OK(
      ranks[1].Fetch(0, 2, ranks[1].Buffer(4, 0), ranks[0].Offer(1, 2, early).options()).Wait());
  EXPECT_TRUE(ranks.Moves(1, 2));
  EXPECT_FALSE(late_source.fired() || late_destination.fired());
  blocked.reset();
  ASSERT_OK(late_source.Wait());
  ASSERT_OK(late_destination.Wait());
  EXPECT_EQ(Contents(outgoing), Values(4, 1));
  EXPECT_EQ(Contents(incoming), Values(4, 3));
}

TEST_F(Operations, ANumberedOperationCompletesThoughItIsCancelledOrReleased) {
  TestRanks ranks({{0, 1}});
  ASSERT_TRUE(ranks.Join());
  ControlsOf(0).stalled = true;
  const TensorView data = ranks[1].Buffer(1, 2);
  const Outcome cancelled = ranks[0].Run(Sum(1, ranks[0].Buffer(1, 1)));
  const Outcome other = ranks[1].Run(Sum(1, data));
  ASSERT_TRUE(Eventually([] { return ControlsOf(0).kernels == 1; }));
  const Outcome fetched = ranks[1].Fetch(0, 1, ranks[1].Buffer(4, 0),
                                         ranks[0].Offer(1, 1, ranks[0].Buffer(4, 1)).options());
  ASSERT_TRUE(Eventually([] { return ControlsOf(0).kernels == 2; }));
  ranks[0].Cancel(1);
  const Outcome released = ranks[0].Release(1, 1);
  EXPECT_FALSE(released.WaitFor(kSettle) || cancelled.fired());
  ControlsOf(0).stalled = false;
  for (const Outcome& outcome : {cancelled, other, fetched, released}) EXPECT_OK(outcome.Wait());
  EXPECT_EQ(Contents(data), Values{3});
}

TEST_F(Operations, ACollectiveThatIsCancelledInTimeFailsOnRanksThatStartItLater) {
  TestRanks ranks({{0, 1, 2}});
  ASSERT_TRUE(ranks.Join());
  for (const bool ready : {false, true}) {
    std::shared_ptr<void> blocked = ready ? nullptr : ranks[1].BlockStream();
    ranks.Hold(1, 0);
    const Outcome cancelled = ranks[1].Run(Sum(ready, ranks[1].Buffer(1, 1)));
    ASSERT_TRUE(!ready || Eventually([&] { return ranks.waiting(1, 0) > 0; }));
    ranks[1].Cancel(ready);
    blocked.reset();
    ranks.Hold(1, 0, false);
    EXPECT_FAILS(cancelled.Wait(), "cancelled");
    for (const int rank : {2, 0}) {
      EXPECT_FAILS(ranks[rank].Run(Sum(ready, ranks[rank].Buffer(1, 1))).Wait(), "rank 1",
                   "cancelled");
    }
  }
  EXPECT_TRUE(ranks.Moves(1, 2));
}

// Each rank does its part of many operations in an order of its own, on a thread of its own.
// Tensors come in few sizes, so that NCCL itself would not notice a swap.
TEST_F(Operations, FourRanksInAnyOrderNeverDeadlockOrSwap) {
  constexpr int kRanks = 4;
  struct Check {
    Outcome outcome;
    TensorView output;
    Values expected;
    uint64_t id;
    bool may_fail;
  };
  int successes = 0;
  int failures = 0;
  for (uint32_t seed = 1; seed <= 5; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    std::mt19937 random(seed);
    TestRanks ranks({.devices = {0, 1, 2, 3}, .seed = seed});
    ASSERT_TRUE(ranks.Join());
    std::vector<std::function<void()>> scripts[kRanks];
    std::vector<Check> checks[kRanks];
    std::vector<Outcome> releases[kRanks];

    for (uint64_t id = 1; id <= 150; ++id) {
      const bool cancel = random() % 5 == 0;
      const int actor = random() % kRanks;
      if (random() % 4 == 0) {
        const Plan plan = {
            id, static_cast<Kind>(random() % 6), kRanks, actor, 16, random() % 2 == 0};
        for (int rank = 0; rank < kRanks; ++rank) {
          scripts[rank].push_back([&, plan, rank, cancel] {
            const Collective call = plan.For(rank, ranks[rank]);
            checks[rank].push_back(
                {ranks[rank].Run(call), call.output, plan.Output(rank), plan.id, cancel});
          });
        }
        if (cancel) scripts[actor].push_back([&, actor, id] { ranks[actor].Cancel(id); });
        continue;
      }
      const int to = (actor + 1 + random() % (kRanks - 1)) % kRanks;
      const Values values(random() % 10 == 0 ? 100'000 : 16, id);
      const std::string options = ranks[actor].Offer(to, id, ranks[actor].Buffer(values)).options();
      scripts[to].push_back([&, actor, to, id, values, options, cancel] {
        const TensorView output = ranks[to].Buffer(values.size(), -1);
        checks[to].push_back(
            {ranks[to].Fetch(actor, id, output, options), output, values, id, cancel});
      });
      if (!cancel) continue;
      scripts[actor].push_back(
          [&, actor, to, id] { releases[actor].push_back(ranks[actor].Release(to, id)); });
    }

    std::vector<std::jthread> threads;
    for (auto& script : scripts) {
      std::ranges::shuffle(script, random);
      threads.emplace_back([&script] {
        for (const auto& action : script) {
          action();
          std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
      });
    }
    threads.clear();

    std::map<uint64_t, bool> verdicts;
    for (int rank = 0; rank < kRanks; ++rank) {
      for (const Check& check : checks[rank]) {
        const absl::Status status = check.outcome.Wait();
        ASSERT_TRUE(check.outcome.fired() && (status.ok() || check.may_fail)) << status;
        ASSERT_TRUE(!status.ok() || Contents(check.output) == check.expected) << check.id;
        ASSERT_EQ(verdicts.emplace(check.id, status.ok()).first->second, status.ok()) << check.id;
        if (check.may_fail) ++(status.ok() ? successes : failures);
      }
      for (const Outcome& release : releases[rank]) ASSERT_OK(release.Wait());
      ASSERT_TRUE(ranks[rank].failures().empty());
    }
  }
  EXPECT_GT(successes, 0) << "no cancellation came too late";
  EXPECT_GT(failures, 0) << "no cancellation came in time";
}

}  // namespace
}  // namespace weft::plugin::nccl
