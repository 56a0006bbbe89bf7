// Groups of threads, over each transport that COMM_TEST_TRANSPORTS names.

#include "core/session/group.h"

#include <gtest/gtest.h>

#include <cstring>

#include "absl/time/clock.h"
#include "core/base/units.h"
#include "core/session/group/group_state.h"
#include "core/session/group/tests/ranks.h"

namespace weft::testing {
namespace {

constexpr int64_t kLarge = (4 << 20) + 1;

using Floats = std::vector<float>;

Tensor Vector(const Floats& values) { return Tensor::Of<float>({std::ssize(values)}, values); }

class GroupTest : public ::testing::TestWithParam<std::string> {
 protected:
  void Form(int size) {
    options_.transports = {GetParam()};
    ASSERT_OK_AND_ASSIGN(g, Group::Local(size, options_));
  }

  // Each rank starts `call`, and all must fail with every one of `words`. The Group goes on.
  void ExpectAllFail(absl::FunctionRef<Future<>(const Group&)> call,
                     std::initializer_list<std::string_view> words) {
    std::vector<Future<>> calls;
    for (const Group& group : g) calls.push_back(call(group));
    for (const Future<>& result : calls) EXPECT_TRUE(FailsWith(Get(result), words));
    OnThreads(std::ssize(g), [&](int rank) { EXPECT_OK(g[rank].Barrier().Await()); });
  }

  GroupOptions options_ = Patient();
  std::vector<Group> g;
};

TEST_P(GroupTest, EachKeyKeepsItsOwnOrderWhateverTheSizes) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  const std::vector<int64_t> sizes = {kLarge, 0, 100'000, 1, 2000};
  for (size_t i = 0; i < sizes.size(); ++i) {
    ASSERT_OK(g[0].Send(Pattern(sizes[i], i), 1, "a"));
    ASSERT_OK(g[0].Send(Pattern(sizes[i], ~i), 1));
  }
  for (size_t i = 0; i < sizes.size(); ++i) EXPECT_TRUE(IsPattern(g[1].Recv(0), sizes[i], ~i));
  for (size_t i = 0; i < sizes.size(); ++i) EXPECT_TRUE(IsPattern(g[1].Recv(0, "a"), sizes[i], i));
}

TEST_P(GroupTest, BothRanksMaySendFirstAndThenReuseTheirTensors) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  OnThreads(2, [&](int rank) {
    for (const int64_t size : {int64_t{100}, int64_t{20'000}, 8 * kLarge}) {
      Tensor tensor = Pattern(size, rank);
      ASSERT_OK(g[rank].Send(tensor, 1 - rank));
      std::memset(tensor.mutable_data(), 0, size);
      EXPECT_TRUE(IsPattern(g[rank].Recv(1 - rank), size, 1 - rank));
    }
  });
}

TEST_P(GroupTest, ReceivesThatRaceWithTheWithdrawalGetTheRightBytes) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  constexpr int64_t kSize = 100'000;
  OnThreads(2, [&](int rank) {
    for (int turn = 0; turn < 60; ++turn) {
      ASSERT_OK(g[rank].Barrier().Await());
      if (rank == 0) {
        Tensor tensor = Pattern(kSize, turn);
        ASSERT_OK(g[0].Send(tensor, 1));
        std::memset(tensor.mutable_data(), 0, kSize);
      } else {
        absl::SleepFor(absl::Microseconds(1000 + (turn * 40)));
        ASSERT_TRUE(IsPattern(g[1].Recv(0), kSize, turn));
      }
    }
  });
}

TEST_P(GroupTest, SendsEitherSideOfEachSizeAtWhichItChangesItsWay) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  std::vector<int64_t> sizes;
  for (const int64_t edge : {16 * kKiB, 32 * kKiB, 64 * kKiB}) {
    for (const int64_t step : {-1, 0, 1}) sizes.push_back(edge + step);
  }
  // Some are awaited before they come, and some come first.
  const Future<Tensor> awaited = g[1].RecvAsync(0, "awaited");
  for (const int64_t size : sizes) ASSERT_OK(g[0].Send(Pattern(size, size), 1));
  ASSERT_OK(g[0].Send(Pattern(50'000, 7), 1, "awaited"));
  EXPECT_TRUE(IsPattern(Get(awaited), 50'000, 7));
  for (const int64_t size : sizes) EXPECT_TRUE(IsPattern(g[1].Recv(0), size, size));
}

TEST_P(GroupTest, SendWaitsWhileItsBufferIsFull) {
  options_.send_buffer_bytes = kMiB;
  ASSERT_NO_FATAL_FAILURE(Form(2));
  ASSERT_OK(g[0].Send(Pattern(kLarge, 1), 1, "first"));  // Too large, but it is the only one.
  for (const std::string key : {"second", "first"}) {
    // It goes on when it is received itself, or when the copy before it is.
    Promise<> promise;
    const Future<> sent = promise.future();
    const std::jthread sender([&] { promise.Set(g[0].Send(Pattern(kLarge, 2), 1, "second")); });
    EXPECT_FALSE(sent.WaitFor(absl::Milliseconds(100)));
    EXPECT_TRUE(IsPattern(g[1].Recv(0, key), kLarge, key == "first" ? 1 : 2));
    EXPECT_OK(Get(sent));
  }
  EXPECT_TRUE(IsPattern(g[1].Recv(0, "second"), kLarge, 2));
}

TEST_P(GroupTest, AnAsynchronousSendBorrowsUntilItIsReceived) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  const Future<> sent = g[0].SendAsync(Pattern(kLarge, 1), 1);
  EXPECT_FALSE(sent.WaitFor(absl::Milliseconds(20)));
  const Tensor out = Pattern(kLarge, 0);
  ASSERT_OK(Get(g[1].RecvAsync(0, "", out)));
  EXPECT_TRUE(IsPattern(out, kLarge, 1));
  EXPECT_OK(Get(sent));
}

TEST_P(GroupTest, BadArgumentsAreErrorsAndTakeNoPlaceInTheOrder) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  EXPECT_FAILS(g[0].Send(Vector({1}), 2), "no rank 2 in a group of 2");
  EXPECT_FAILS(g[0].Send(Vector({1}), 0), "rank 0 cannot send to itself");
  EXPECT_FAILS(g[0].Send(Tensor(), 1), "null tensor");
  EXPECT_FAILS(g[1].Recv(-1), "no rank -1");
  const float value = 0;
  const StorageRef constant = WrapStorage(&value, sizeof(value), Storage::Access::kReadOnly, [] {});
  EXPECT_FAILS(g[1].Recv(0, "", Tensor(DType::kFloat32, {1}, constant)), "read-only");

  ASSERT_OK(g[0].Send(Vector({1, 2}), 1, "bias"));
  EXPECT_FAILS(g[1].Recv(0, "bias", Vector({0})), "cannot receive \"bias\" from rank 0 (",
               "float32 [2]", "float32 [1]");
  ASSERT_OK(g[0].Send(Pattern(5, 1), 1));
  EXPECT_TRUE(IsPattern(g[1].Recv(0), 5, 1));
}

TEST_P(GroupTest, EveryCollectiveWorksOnOneRankAndOnThree) {
  for (const int size : {1, 3}) {
    ASSERT_NO_FATAL_FAILURE(Form(size));
    OnThreads(size, [&](int rank) {
      const Group& group = g[rank];
      ASSERT_EQ(group.rank(), rank);
      ASSERT_EQ(group.size(), size);
      const float own = rank + 1;
      const float sum = size == 1 ? 1 : 6;
      const Tensor a = Vector({own});
      const Tensor b = Vector({own});
      const Tensor c = Vector({own});
      const Future<> all = AllOf({group.AllReduce(a), group.Broadcast(b, size - 1),
                                  group.Reduce(c, 0, Reduction::kMax), group.Barrier()});
      ASSERT_OK(Get(all));
      EXPECT_EQ(a.ToVector<float>(), Floats{sum});
      EXPECT_EQ(b.ToVector<float>(), Floats(1, size));
      EXPECT_EQ(c.ToVector<float>(), Floats(1, rank == 0 ? size : own));

      const Floats counting = size == 1 ? Floats{1} : Floats{1, 2, 3};
      ASSERT_OK_AND_ASSIGN(const Tensor gathered, Get(group.AllGather(Vector({own}))));
      EXPECT_EQ(gathered.shape(), (Shape{size, 1}));
      EXPECT_EQ(gathered.ToVector<float>(), counting);
      ASSERT_OK_AND_ASSIGN(const Tensor share, Get(group.ReduceScatter(Vector(counting))));
      EXPECT_EQ(share.ToVector<float>(), Floats{own * size});
      const Tensor out = Vector(Floats(size));
      ASSERT_OK(Get(group.AllToAll(Vector(Floats(size, own)), out)));
      EXPECT_EQ(out.ToVector<float>(), counting);
    });
  }
}

TEST_P(GroupTest, RanksThatDisagreeAllFailAndSeeBothSides) {
  ASSERT_NO_FATAL_FAILURE(Form(3));
  const auto odd = [](const Group& group) { return group.rank() == 2; };
  ExpectAllFail([&](const Group& r) { return r.AllReduce(Vector(Floats(odd(r) ? 300'000 : 2))); },
                {"rank 2", "[300000]", "[2]"});
  ExpectAllFail(
      [&](const Group& r) {
        return r.AllReduce(odd(r) ? Tensor::Of<int32_t>({1}, {1}) : Vector({1}));
      },
      {"rank 2", "int32", "float32"});
  ExpectAllFail([&](const Group& r) { return r.Broadcast(Vector({1}), odd(r) ? 1 : 0); },
                {"rank 2", "root 0", "root 1"});
  ExpectAllFail(
      [&](const Group& r) {
        return r.AllReduce(Vector({1}), odd(r) ? Reduction::kMax : Reduction::kSum);
      },
      {"rank 2", "max", "sum"});
  ExpectAllFail(
      [&](const Group& r) {
        return odd(r) ? AllOf({r.Barrier(), r.Broadcast(Vector({1}), 0)})
                      : AllOf({r.Broadcast(Vector({1}), 0), r.Barrier()});
      },
      {"rank 2", "barrier", "broadcast"});
  ExpectAllFail([&](const Group& r) { return r.AllReduce(odd(r) ? Tensor() : Vector({1})); },
                {"rank 2", "its tensor is null"});
}

TEST_P(GroupTest, ARankWithABatchMoreIsToldWhoLeft) {
  for (const int early : {0, 2}) {
    ASSERT_NO_FATAL_FAILURE(Form(3));
    OnThreads(3, [&](int rank) {
      for (int batch = 0; batch < 10; ++batch) {
        ASSERT_OK(g[rank].AllReduce(Vector(Floats(batch * 30'000, 1))).Await());
      }
      if (rank == early) return g[rank].Close();
      EXPECT_FAILS(g[rank].AllReduce(Vector({1})).Await(), absl::StrCat("rank ", early, " ("),
                   "left the group");

      ASSERT_OK_AND_ASSIGN(const Group rest, g[rank].Subgroup({1, 2 - early}));
      const Tensor count = Vector({1});
      ASSERT_OK(rest.AllReduce(count).Await());
      EXPECT_EQ(count.ToVector<float>(), Floats{2});
    });
  }
}

TEST_P(GroupTest, ClosingInTheMiddleOfACollectiveLeavesNoRankWaiting) {
  for (int turn = 0; turn < 6; ++turn) {
    ASSERT_NO_FATAL_FAILURE(Form(3));
    std::vector<Future<>> calls;
    for (const Group& group : g) {
      const Tensor tensor = Pattern(4 * kLarge, 1);
      calls.push_back(turn % 2 == 0 ? group.Broadcast(tensor, 0) : group.Reduce(tensor, 0));
    }
    absl::SleepFor(absl::Milliseconds(turn));
    g[2].Close();
    for (const Future<>& call : calls) {
      const absl::Status status = Get(call);
      if (status.ok()) continue;
      EXPECT_FAILS(status, "rank 2 (", " the group");
    }
  }
}

TEST_P(GroupTest, ClosingHandsOverWhatWasSentAndFailsWhatIsPending) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  ASSERT_OK(g[0].Send(Pattern(kLarge, 1), 1));
  for (int i = 0; i < 600; ++i) ASSERT_OK(g[0].Send(Pattern(i * 4, i), 1, "many"));
  const Future<> lent = g[0].SendAsync(Pattern(kLarge, 2), 1, "lent");
  const Future<Tensor> awaited = g[0].RecvAsync(1);
  const Future<> barrier = g[0].Barrier();
  g[0].Close();

  EXPECT_FAILS(Get(lent), "rank 0 (", "closed the group");
  EXPECT_FAILS(Get(awaited), "closed the group");
  EXPECT_FAILS(Get(barrier), "closed the group");
  EXPECT_FAILS(g[0].Send(Vector({1}), 1), "closed the group");
  EXPECT_TRUE(IsPattern(g[1].Recv(0), kLarge, 1));
  for (int i = 0; i < 600; ++i) ASSERT_TRUE(IsPattern(g[1].Recv(0, "many"), i * 4, i));
  EXPECT_FAILS(g[1].Recv(0, "lent"), "rank 0 (", "left the group");
  EXPECT_FAILS(g[1].Send(Vector({1}), 0), "rank 0 (", "left the group");
}

TEST_P(GroupTest, ACallbackMayDropTheLastHandle) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  g[1].RecvAsync(0).OnReady([last = g[1]](const absl::StatusOr<Tensor>&) {});
  g.pop_back();
  ASSERT_OK(g[0].Send(Pattern(kLarge, 1), 1));
  EXPECT_FAILS(g[0].Recv(1), "rank 1 (", "left the group");
}

TEST_P(GroupTest, ATimeoutEndsTheGroupAndNamesTheOperation) {
  options_.timeout = absl::Milliseconds(50);
  ASSERT_NO_FATAL_FAILURE(Form(2));
  EXPECT_FAILS(g[0].Recv(1, "bias"), "receiving \"bias\" from rank 1 (", "within 50ms");
  EXPECT_FAILS(g[1].Barrier().Await(), "within 50ms");

  ASSERT_NO_FATAL_FAILURE(Form(2));
  EXPECT_TRUE(absl::IsDeadlineExceeded(g[0].Barrier().Await()));
  ASSERT_NO_FATAL_FAILURE(Form(2));
  EXPECT_FAILS(Get(g[0].SendAsync(Pattern(kLarge, 1), 1)), "sending a tensor to rank 1 (");
}

TEST_P(GroupTest, AnInterruptedWaitLosesNoTensor) {
  options_.send_buffer_bytes = 1;
  ASSERT_NO_FATAL_FAILURE(Form(2));
  const Tensor out = Pattern(kLarge, 9);
  Tensor second = Pattern(kLarge, 2);
  {
    const Interruption interruption;
    EXPECT_TRUE(absl::IsCancelled(g[1].Recv(0, "", out).status()));
  }
  ASSERT_OK(g[0].Send(Pattern(kLarge, 1), 1));
  {
    const Interruption interruption;
    EXPECT_TRUE(absl::IsCancelled(g[0].Send(second, 1)));
  }
  EXPECT_TRUE(IsPattern(g[1].Recv(0), kLarge, 1));
  EXPECT_TRUE(IsPattern(g[1].Recv(0), kLarge, 2));
  EXPECT_TRUE(IsPattern(out, kLarge, 9));
}

TEST_P(GroupTest, SubgroupsHaveTheirOwnRanksKeysAndOrder) {
  ASSERT_NO_FATAL_FAILURE(Form(4));
  OnThreads(4, [&](int rank) {
    const std::vector<int> ranks = {(rank % 2) + 2, rank % 2};
    ASSERT_OK_AND_ASSIGN(const Group pair, g[rank].Subgroup(ranks));
    ASSERT_OK_AND_ASSIGN(const Group twin, g[rank].Subgroup(ranks));
    ASSERT_EQ(pair.rank(), rank < 2 ? 1 : 0);
    const int other = 1 - pair.rank();
    ASSERT_OK(g[rank].Send(Pattern(8, 1), ranks[other]));
    ASSERT_OK(pair.Send(Pattern(8, 2), other));
    ASSERT_OK(twin.Send(Pattern(8, 3), other));
    EXPECT_TRUE(IsPattern(twin.Recv(other), 8, 3));
    EXPECT_TRUE(IsPattern(pair.Recv(other), 8, 2));
    EXPECT_TRUE(IsPattern(g[rank].Recv(ranks[other]), 8, 1));

    const Tensor all = Vector({1});
    const Tensor first = Vector(Floats(1, rank));
    ASSERT_OK(Get(rank < 2 ? AllOf({g[rank].AllReduce(all), pair.Broadcast(first, 0)})
                           : AllOf({pair.Broadcast(first, 0), g[rank].AllReduce(all)})));
    EXPECT_EQ(all.ToVector<float>(), Floats{4});
    EXPECT_EQ(first.ToVector<float>(), Floats(1, ranks[0]));

    ASSERT_OK_AND_ASSIGN(const Group nested, pair.Subgroup({1, 0}));
    ASSERT_OK_AND_ASSIGN(const Tensor order, Get(nested.AllGather(Vector(Floats(1, rank)))));
    EXPECT_EQ(order.ToVector<float>(), Floats(ranks.rbegin(), ranks.rend()));

    if (rank < 2) twin.Close();
    EXPECT_FAILS(twin.Barrier().Await(), "closed the subgroup");
    EXPECT_OK(g[rank].Barrier().Await());
  });
  EXPECT_FAILS(g[0].Subgroup({1, 2}), "rank 0 is not in the subgroup [1, 2]");
  EXPECT_FAILS(g[0].Subgroup({0, 1, 1}), "rank 1 twice");
  EXPECT_FAILS(g[0].Subgroup({0, 4}), "no rank 4");
}

TEST_P(GroupTest, ClosingASubgroupFailsWhatNeedsThatRankInItAndNothingElse) {
  ASSERT_NO_FATAL_FAILURE(Form(3));
  std::vector<Group> sub = g;
  for (Group& group : sub) {
    ASSERT_OK_AND_ASSIGN(group, group.Subgroup({0, 1, 2}));
  }
  const Future<> lent = sub[0].SendAsync(Pattern(kLarge, 1), 1);
  ASSERT_OK(sub[0].Send(Pattern(kLarge, 2), 1));
  ASSERT_OK(sub[0].Send(Pattern(8, 3), 1));
  const Future<Tensor> own = sub[0].RecvAsync(1, "never");
  const Future<> started = sub[0].Barrier();
  const Future<Tensor> from_it = sub[1].RecvAsync(0, "never");
  const Future<> to_it = sub[1].SendAsync(Pattern(kLarge, 4), 0);
  const std::vector<Future<>> barriers = {sub[1].Barrier(), sub[1].Barrier()};
  const Future<Tensor> from_other = sub[1].RecvAsync(2);
  sub[0].Close();

  const auto expect_closed = [](const auto& result) {
    EXPECT_FAILS(result, "rank 0 (", "closed the subgroup");
  };
  for (const Future<>& call : {lent, started, to_it, barriers[0], barriers[1]}) {
    expect_closed(Get(call));
  }
  expect_closed(Get(own));
  expect_closed(Get(from_it));
  expect_closed(sub[1].Recv(0));  // It was only lent.
  EXPECT_TRUE(IsPattern(sub[1].Recv(0), kLarge, 2));
  EXPECT_TRUE(IsPattern(sub[1].Recv(0), 8, 3));
  expect_closed(sub[1].Recv(0));
  expect_closed(sub[1].Send(Pattern(8, 5), 0));
  // Each fails alone, with no other rank calling.
  for (const int rank : {2, 2, 2, 0, 0, 0}) expect_closed(sub[rank].Barrier().Await());

  ASSERT_OK(sub[2].Send(Pattern(kLarge, 6), 1));
  EXPECT_TRUE(IsPattern(Get(from_other), kLarge, 6));
  EXPECT_OK(Get(AllOf({g[0].Barrier(), g[1].Barrier(), g[2].Barrier()})));
}

TEST_P(GroupTest, ClosingASubgroupEndsReceivesBeyondAFullWindowAndFreesCopies) {
  options_.send_buffer_bytes = kLarge;
  ASSERT_NO_FATAL_FAILURE(Form(2));
  ASSERT_OK_AND_ASSIGN(const Group closer, g[0].Subgroup({0, 1}));
  ASSERT_OK_AND_ASSIGN(const Group other, g[1].Subgroup({0, 1}));
  ASSERT_OK(other.Send(Pattern(kLarge, 1), 0));  // It fills the buffer.
  for (int i = 0; i < 600; ++i) ASSERT_OK(closer.Send(Pattern(i, i), 1, "many"));
  const Future<Tensor> awaited = other.RecvAsync(0);
  ASSERT_OK(Get(AllOf({g[0].Barrier(), g[1].Barrier()})));
  closer.Close();

  EXPECT_FAILS(Get(awaited), "closed the subgroup");
  for (int i = 0; i < 600; ++i) ASSERT_TRUE(IsPattern(other.Recv(0, "many"), i, i));
  ASSERT_OK(g[1].Send(Pattern(kLarge, 2), 0));
  EXPECT_TRUE(IsPattern(g[0].Recv(1), kLarge, 2));
}

TEST_P(GroupTest, ASendThatRacesWithCloseArrivesIfItSucceeded) {
  constexpr int64_t kSize = 100'000;
  for (int turn = 0; turn < 12; ++turn) {
    ASSERT_NO_FATAL_FAILURE(Form(2));
    std::vector<Group> pair = g;
    for (int rank = 0; turn % 2 == 0 && rank < 2; ++rank) {
      ASSERT_OK_AND_ASSIGN(pair[rank], g[rank].Subgroup({0, 1}));
    }
    int sent = 0;
    OnThreads(2, [&](int thread) {
      if (thread == 0) {
        while (pair[0].Send(Pattern(kSize, sent), 1).ok()) ++sent;
      } else {
        absl::SleepFor(absl::Microseconds(2000 + (turn * 400)));
        pair[0].Close();
      }
    });
    for (int i = 0; i < sent; ++i) ASSERT_TRUE(IsPattern(pair[1].Recv(0), kSize, i));
    EXPECT_FAILS(pair[1].Recv(0), "rank 0 (", turn % 2 == 0 ? "closed the subgroup" : "left");
  }
}

TEST_P(GroupTest, AnAbortedStepFailsOnRanksThatHaveYetToStartIt) {
  ASSERT_NO_FATAL_FAILURE(Form(2));
  internal::GroupState& state = *internal::GroupState::Of(g[0]);
  state.AbortStep(state.ReserveStep(), absl::InternalError("a kernel failed\non two lines"));
  EXPECT_FAILS(g[1].Barrier().Await(), "a kernel failed\non two lines");
  EXPECT_OK(Get(AllOf({g[0].Barrier(), g[1].Barrier()})));

  state.AbortStep(state.ReserveStep(), absl::InternalError("its last words"));
  g[0].Close();
  EXPECT_FAILS(g[1].Barrier().Await(), "its last words");
}

INSTANTIATE_TEST_SUITE_P(, GroupTest, ::testing::ValuesIn(comm::TransportsUnderTest()),
                         [](const auto& info) { return info.param; });

TEST(LocalGroupTest, RefusesWhatNoGroupCanHave) {
  EXPECT_FAILS(Group::Local(0), "1 to 512 ranks, not 0");
  EXPECT_FAILS(Group::Local(2, {.timeout = absl::ZeroDuration()}), "at least 1ms");
  EXPECT_FAILS(Group::Local(2, {.transports = {"inproc", "inproc"}}), "named twice");
  EXPECT_FAILS(Group::Local(2, {.settings = {{"inproc.colour", "red"}}}), "inproc.colour");
}

}  // namespace
}  // namespace weft::testing
