// Collectives that fail, over each transport that COMM_TEST_TRANSPORTS names.

#include <gtest/gtest.h>

#include "core/base/units.h"
#include "core/comm/collectives/test_ranks.h"
#include "core/tensor/memory_pool.h"

namespace weft::comm {
namespace {

using enum CollectiveKind;

constexpr int64_t kLarge = 1'500'000;  // Elements, for several rounds.

Tensor Floats(const Shape& shape) { return RandomTensor(DType::kFloat32, shape, 1); }

Tensor ReadOnly(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(),
          WrapStorage(tensor.data(), tensor.byte_size(), Storage::Access::kReadOnly, [tensor] {})};
}

class FailureTest : public ::testing::TestWithParam<std::string> {
 protected:
  // Every rank fails with one error, and its input is as it was.
  void ExpectAllFail(const Calls& calls, std::initializer_list<std::string_view> words) {
    Results inputs;
    std::vector<Tensor> before;
    for (const CollectiveCall& call : calls) {
      if (!call.input) continue;
      inputs.push_back(call.input);
      before.push_back(call.input.Clone().value());
    }
    const Results results = ranks_.Run(calls);
    for (const absl::StatusOr<Tensor>& result : results) {
      EXPECT_TRUE(testing::FailsWith(result, words));
      EXPECT_EQ(result.status(), results[0].status());
    }
    EXPECT_TRUE(HaveBits(inputs, before));
    for (int rank = 0; rank < 3; ++rank) {
      for (const PeerStats& stats : ranks_.group(rank).stats()) EXPECT_EQ(stats.pins, 0);
    }
  }

  std::vector<Future<Tensor>> StartAll(const Calls& calls) {
    std::vector<Future<Tensor>> futures;
    for (int rank = 0; rank < 3; ++rank) futures.push_back(ranks_.Start(rank, calls[rank]));
    return futures;
  }

  TestRanks ranks_{3, GetParam(), /*window=*/256, /*may_leave=*/true};
};

TEST_P(FailureTest, EveryDisagreementFailsEveryRankAndShowsBothSides) {
  struct Case {
    CollectiveKind kind;
    std::function<void(CollectiveCall&)> change;
    std::string_view most;
    std::string_view one;
  };
  const Case cases[] = {
      {kAllReduce, [](auto& call) { call.kind = kAllToAll; }, "all-reduce", "all-to-all"},
      {kBroadcast, [](auto& call) { call.kind = kBarrier; }, "broadcast", "barrier"},
      {kReduce, [](auto& call) { call.reduction = Reduction::kMax; }, "(sum)", "(max)"},
      {kBroadcast, [](auto& call) { call.root = 0; }, "root 2", "root 0"},
      {kReduce, [](auto& call) { call.root = 9; }, "root 2", "root 9"},
      {kAllReduce, [](auto& call) { call.label = "b"; }, "for \"a\"", "for \"b\""},
      {kAllReduce, [](auto& call) { call.output = call.input = Floats({400'000}); }, "[3,",
       "[400000]"},
      {kBroadcast, [](auto& call) { call.output = call.input = Floats({}); }, "[3,", "[]"},
      {kAllToAll, [](auto& call) { call.output = call.input = Floats({4}); }, "[3,", "[4]"},
      {kAllReduce,
       [](auto& call) { call.output = call.input = call.input.View({call.input.dim(1), 3}); },
       "[3,", ",3]"},
      {kBroadcast,
       [](auto& call) {
         call.output = call.input = Tensor(DType::kInt32, call.input.shape(), call.input.storage());
       },
       "float32", " int32"},
  };
  for (const Case& each : cases) {
    for (const int64_t columns : {int64_t{2}, kLarge / 3}) {
      for (const int odd : {0, 1}) {
        SCOPED_TRACE(absl::StrCat(each.one, " on rank ", odd, ", ", columns, " columns"));
        Calls calls = ranks_.Make(each.kind, {3, columns});
        for (CollectiveCall& call : calls) {
          call.label = "a";
          call.output = call.input;
        }
        each.change(calls[odd]);
        ExpectAllFail(calls, {"disagree", "rank 0 calls", "rank 1 calls", each.most, each.one});
      }
    }
  }
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(FailureTest, WhatAKindIgnoresNeedNotAgree) {
  Calls calls = ranks_.Make(kAllGather, {5});
  calls[1].root = -4;
  calls[1].reduction = Reduction::kMin;
  EXPECT_TRUE(ranks_.MatchReference(calls));
}

TEST_P(FailureTest, ListsOfRanksThatDifferFailWithoutWaitingForTheRest) {
  Calls calls = ranks_.Make(kAllReduce, {5}, DType::kFloat32, {0, 1});
  calls[1].ranks = {0, 1, 2};
  for (const auto& result : ranks_.Run(calls)) EXPECT_FAILS(result, "[0,1]", "[0,1,2]");
  calls = ranks_.Make(kAllGather, {kLarge});
  calls[2].ranks = {2, 1, 0};
  for (const auto& result : ranks_.Run(calls)) EXPECT_FAILS(result, "[0,1,2]", "[2,1,0]");
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(FailureTest, ARefusalFailsEveryRankAndLeavesTheStepUsable) {
  for (const CollectiveKind kind : kKindsWithTensors) {
    Calls calls = ranks_.Make(kind, {kLarge});
    Calls later = ranks_.Make(kind, {3});
    for (CollectiveCall& call : later) {
      call.step = calls[0].step;
      call.index = 1;
    }
    calls[1].refusal = absl::ResourceExhaustedError("the GPU is full");
    calls[1].input = {};
    ExpectAllFail(calls, {"rank 1 cannot take part", "the GPU is full"});
    EXPECT_TRUE(ranks_.MatchReference(later));
  }
}

TEST_P(FailureTest, AFailedAllocationIsARefusal) {
  Calls calls = ranks_.Make(kBroadcast, {kLarge});
  calls[0].allocator = std::make_shared<MemoryPool>(kMiB);
  for (const auto& result : ranks_.Run(calls)) {
    EXPECT_FAILS(result, "rank 0 cannot take part in broadcast", "out of memory");
    EXPECT_EQ(result.status().code(), absl::StatusCode::kResourceExhausted);
  }
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(FailureTest, CallsThatMakeNoSenseAreRefused) {
  ExpectAllFail(ranks_.Make(kAllToAll, {4, 3}), {"4 rows do not make 3 equal blocks"});
  ExpectAllFail(ranks_.Make(kAllToAll, {}), {"a scalar has no rows"});
  ExpectAllFail(ranks_.Make(kReduceScatter, {}), {"a scalar has no rows"});

  const auto all_change = [&](CollectiveKind kind, const auto& change) {
    Calls calls = ranks_.Make(kind, {6});
    for (CollectiveCall& call : calls) change(call);
    return calls;
  };
  ExpectAllFail(all_change(kReduce, [](auto& call) { call.root = 3; }), {"between 0 and 2"});
  ExpectAllFail(all_change(kReduce, [](auto& call) { call.input = {}; }), {"no input"});
  ExpectAllFail(all_change(kReduce, [](auto& call) { call.reduction = Reduction{9}; }),
                {"no such operation"});
  ExpectAllFail(all_change(kAllReduce,
                           [](auto& call) {
                             call.input = Tensor::Scalar(true);
                             call.reduction = Reduction::kMean;
                           }),
                {"bools have no mean"});

  const auto with_output = [&](CollectiveKind kind, const auto& output) {
    Calls calls = ranks_.Make(kind, {6});
    calls[1].output = output(calls[1].input);
    return calls;
  };
  ExpectAllFail(with_output(kAllGather, [](const Tensor&) { return Floats({18}); }),
                {"rank 1", "float32 [18]", "float32 [3,6]"});
  ExpectAllFail(with_output(kReduceScatter, [](const Tensor& input) { return input.View({2}); }),
                {"rank 1", "overlaps"});
  ExpectAllFail(with_output(kBroadcast, ReadOnly), {"rank 1", "read-only"});
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(FailureTest, AnOutputThatIsNotWrittenMayBeReadOnly) {
  for (const auto& [kind, rank] : {std::pair{kBroadcast, 2}, {kReduce, 0}}) {
    Calls calls = ranks_.Make(kind, {kLarge});
    calls[rank].output = calls[rank].input = ReadOnly(calls[rank].input);
    EXPECT_TRUE(ranks_.MatchReference(calls));
  }
}

TEST_P(FailureTest, ABadListOrIndexFailsAtOnce) {
  for (const std::vector<int>& list : {std::vector<int>{}, {1, 2}, {0, 1, 1}, {0, 3}, {-1, 0}}) {
    EXPECT_FAILS(Get(ranks_.Start(0, {.ranks = list})), "must be distinct");
  }
  EXPECT_FAILS(Get(ranks_.Start(0, {.ranks = {0}, .index = 1 << 23})), "8388608");
}

TEST_P(FailureTest, AMessageThatIsNoBallotIsAnError) {
  for (const int64_t size : {0, 19, 64, 5000}) {
    const Calls calls = ranks_.Make(kAllReduce, {5}, DType::kFloat32, {0, 1});
    ranks_.group(1).Send(0, {calls[0].step, uint64_t{1} << 63}, Pattern(size, 1), [](auto) {});
    EXPECT_FAILS(Get(ranks_.Start(0, calls[0])), "rank 1 broke the protocol");
  }
}

TEST_P(FailureTest, AnAbortEndsARankThatWaitsForTheOthersToCall) {
  const Calls calls = ranks_.Make(kAllReduce, {kLarge});
  const Future<Tensor> waiting = ranks_.Start(0, calls[0]);
  ranks_.group(0).AbortStep(calls[0].step, absl::CancelledError("enough"));
  EXPECT_FAILS(Get(waiting), "enough");
  for (const int rank : {1, 2}) {
    ranks_.group(rank).AbortStep(calls[0].step, absl::CancelledError("enough"));
    EXPECT_FAILS(Get(ranks_.Start(rank, calls[rank])), "enough");
  }
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(FailureTest, AnAbortAtAnyPointEndsEveryRankOnceItHasLetGoOfItsTensors) {
  for (const CollectiveKind kind : kKindsWithTensors) {
    for (const int point : {0, 2, 3, 7}) {
      SCOPED_TRACE(absl::StrCat("kind ", kind, ", at receive ", point));
      const Calls calls = ranks_.Make(kind, {kLarge});
      const absl::Status cause = absl::CancelledError("enough");
      SpyGroup& first = ranks_.group(0);
      first.receives = 0;
      first.before_recv = [&](int number) {
        if (number == point) first.AbortStep(calls[0].step, cause);
      };
      std::vector<Future<Tensor>> futures = StartAll(calls);
      ASSERT_TRUE(testing::Eventually([&] { return first.receives > point; }));
      for (const int rank : {1, 2}) ranks_.group(rank).AbortStep(calls[0].step, cause);
      EXPECT_FAILS(Get(futures[0]), "enough");
      for (int rank = 0; rank < 3; ++rank) {
        // A rank that only sends may have finished.
        const absl::Status status = Get(futures[rank]).status();
        EXPECT_TRUE(status.ok() || status == cause) << status;
        EXPECT_TRUE(status.ok() || calls[rank].input.is_exclusive());
      }
      first.before_recv = nullptr;
    }
  }
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(FailureTest, AnAbortedRankWaitsForASlowPeerThatMayStillReadItsInput) {
  Calls calls = ranks_.Make(kBroadcast, {kLarge}, DType::kFloat32, {1, 0});
  // Memory that the transport exports is sent as it is, like any memory on the other transports.
  ASSERT_TRUE(ranks_.StillWork());
  if (const auto exportable = ranks_.group(0).ExportAllocator(1, nullptr)) {
    calls[1].input = calls[1].input.Clone(*exportable).value();
  }
  Promise<> resume;
  ranks_.group(1).receives = 0;
  ranks_.group(1).before_recv = [resumed = resume.future()](int number) {
    if (number == 1) resumed.WaitFor(testing::kPatience);
  };
  ranks_.group(0).loans = 0;
  const Future<Tensor> root = ranks_.Start(0, calls[1]);
  const Future<Tensor> slow = ranks_.Start(1, calls[0]);
  ASSERT_TRUE(testing::Eventually([&] { return ranks_.group(0).loans >= 3; }));
  ranks_.group(0).AbortStep(calls[0].step, absl::CancelledError("enough"));
  EXPECT_FALSE(root.WaitFor(absl::Milliseconds(50)));
  ranks_.group(1).AbortStep(calls[0].step, absl::CancelledError("enough"));
  resume.Set(absl::OkStatus());
  EXPECT_FAILS(Get(root), "enough");
  EXPECT_FAILS(Get(slow), "enough");
}

TEST_P(FailureTest, TheEndOfTheGroupMidwayFailsEveryRank) {
  ranks_.group(1).before_recv = [this](int number) {
    if (number == 5) ranks_.group(1).Close(absl::InternalError("it broke"));
  };
  for (const auto& result : ranks_.Run(ranks_.Make(kAllReduce, {kLarge}))) {
    EXPECT_FAILS(result, "it broke");
  }
  EXPECT_FAILS(ranks_.Run(ranks_.Make(kBarrier, {}, DType::kFloat32, {1}))[0], "it broke");
}

TEST_P(FailureTest, ARankThatLeavesInsteadOfCallingFailsTheOthers) {
  const Calls calls = ranks_.Make(kAllReduce, {kLarge});
  const Future<Tensor> early = ranks_.Start(0, calls[0]);
  ranks_.group(1).Leave();
  EXPECT_FAILS(Get(early), "worker 1", "left");
  EXPECT_FAILS(Get(ranks_.Start(2, calls[2])), "worker 1", "left");
  EXPECT_TRUE(ranks_.StillWork({0, 2}));
}

INSTANTIATE_TEST_SUITE_P(, FailureTest, ::testing::ValuesIn(TransportsUnderTest()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace weft::comm
