// Collectives that succeed, over each transport that COMM_TEST_TRANSPORTS names.

#include "core/comm/collectives/collectives.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "core/base/units.h"
#include "core/comm/collectives/combine.h"
#include "core/comm/collectives/test_ranks.h"
#include "core/tensor/memory_pool.h"

namespace weft::comm {
namespace {

using enum CollectiveKind;

// About `elements`, in rows that the ranks divide only if they must.
Shape ShapeFor(CollectiveKind kind, int ranks, int64_t elements) {
  const int64_t rows = kind == kAllToAll ? ranks : (2 * ranks) + 1;
  return {rows, (elements / rows) | 1};
}

void WorkInPlace(Calls& calls) {
  if (calls[0].kind == kAllGather || calls[0].kind == kReduceScatter) return;
  for (CollectiveCall& call : calls) call.output = call.input;
}

class ReferenceTest : public ::testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  const int size_ = std::get<int>(GetParam());
  TestRanks ranks_{size_, std::get<std::string>(GetParam())};
};

TEST_P(ReferenceTest, EveryKindMatchesAtEverySize) {
  for (const CollectiveKind kind : kKindsWithTensors) {
    // Inline; one hop; two hops; and more rounds than are under way at once.
    const int64_t most = (kind == kAllGather ? 1 : size_) * 330'000;
    for (const int64_t elements : {int64_t{20}, int64_t{1024}, int64_t{40'000}, most}) {
      for (const bool in_place : {false, true}) {
        SCOPED_TRACE(absl::StrCat("kind ", kind, ", ", elements, " elements, ", in_place));
        Calls calls = ranks_.Make(kind, ShapeFor(kind, size_, elements));
        for (CollectiveCall& call : calls) call.root = in_place ? 0 : size_ / 2;
        if (in_place) WorkInPlace(calls);
        EXPECT_TRUE(ranks_.MatchReference(calls));
      }
    }
  }
  EXPECT_TRUE(ranks_.StillWork());
}

TEST_P(ReferenceTest, EveryReductionMatches) {
  using enum Reduction;
  for (const Reduction reduction : {kSum, kMean, kMin, kMax, kProduct}) {
    for (const CollectiveKind kind : {kAllReduce, kReduce, kReduceScatter}) {
      for (const DType dtype : {DType::kFloat32, DType::kUint8}) {
        for (const int64_t rows : {7, 70'001}) {
          SCOPED_TRACE(absl::StrCat(reduction, " of ", dtype, ", kind ", kind, ", ", rows));
          Calls calls = ranks_.Make(kind, {rows}, dtype);
          for (CollectiveCall& call : calls) call.reduction = reduction;
          EXPECT_TRUE(ranks_.MatchReference(calls));
        }
      }
    }
  }
}

TEST_P(ReferenceTest, ScalarsEmptyTensorsAndEmptySharesKeepTheirShapes) {
  for (const CollectiveKind kind : kKindsWithTensors) {
    std::vector<Shape> shapes = {{0}, {0, 3}, {size_, 0}};
    if (kind != kAllToAll) shapes.push_back({1, 200'000});
    if (kind != kAllToAll && kind != kReduceScatter) shapes.emplace_back();
    for (const Shape& shape : shapes) {
      EXPECT_TRUE(ranks_.MatchReference(ranks_.Make(kind, shape)))
          << absl::StrCat(kind) << FormatShape(shape);
    }
  }
}

TEST_P(ReferenceTest, ABarrierWaitsForTheLastRank) {
  const Calls calls = ranks_.Make(kBarrier, {});
  std::vector<Future<Tensor>> futures;
  for (int rank = 1; rank < size_; ++rank) futures.push_back(ranks_.Start(rank, calls[rank]));
  EXPECT_TRUE(ranks_.StillWork());
  for (const Future<Tensor>& future : futures) EXPECT_FALSE(future.WaitFor(absl::ZeroDuration()));
  futures.push_back(ranks_.Start(0, calls[0]));
  for (const Future<Tensor>& future : futures) {
    ASSERT_OK_AND_ASSIGN(const Tensor result, Get(future));
    EXPECT_FALSE(result);
  }
}

INSTANTIATE_TEST_SUITE_P(, ReferenceTest,
                         ::testing::Combine(::testing::ValuesIn(TransportsUnderTest()),
                                            ::testing::Values(1, 2, 3, 5, 8)),
                         [](const auto& info) {
                           return absl::StrCat(std::get<0>(info.param), std::get<1>(info.param));
                         });

class CollectivesTest : public ::testing::TestWithParam<std::string> {};

TEST_P(CollectivesTest, ManyOverlapOnAnySubsetsInAnyOrderThroughANarrowWindow) {
  TestRanks ranks(5, GetParam(), /*window=*/2);
  std::mt19937 random(7);
  std::vector<Calls> all;
  std::vector<std::vector<Tensor>> expected;
  std::vector<std::pair<int, int>> order;
  for (int index = 0; index < 120; ++index) {
    std::vector<int> subset = {0, 1, 2, 3, 4};
    std::ranges::shuffle(subset, random);
    const int size = 1 + static_cast<int>(random() % 5);
    subset.resize(size);
    const CollectiveKind kind = kKindsWithTensors[random() % 6];
    const int64_t elements = random() % (index % 10 == 0 ? 1'000'000 : 30'000);
    Calls calls = ranks.Make(kind, ShapeFor(kind, size, elements), DType::kFloat32, subset);
    const int root = static_cast<int>(random() % size);
    for (int position = 0; position < size; ++position) {
      calls[position].root = root;
      calls[position].step = 1000 + (index % 2);
      calls[position].index = (1 << 23) - 1 - (index / 2);
      order.emplace_back(index, position);
    }
    if (random() % 2 == 0) WorkInPlace(calls);
    expected.push_back(Reference(calls));
    all.push_back(std::move(calls));
  }
  std::ranges::shuffle(order, random);
  std::map<std::pair<int, int>, Future<Tensor>> futures;
  for (const auto& [index, position] : order) {
    const CollectiveCall& call = all[index][position];
    futures.emplace(std::pair{index, position}, ranks.Start(call.ranks[position], call));
  }
  std::vector<Results> results(all.size());
  for (const auto& [place, future] : futures) results[place.first].push_back(Get(future));
  for (size_t i = 0; i < all.size(); ++i) EXPECT_TRUE(HaveBits(results[i], expected[i])) << i;
  EXPECT_TRUE(ranks.StillWork());
}

// Random bits, so there are NaNs with payloads among them.
TEST_P(CollectivesTest, EveryTypeIsCutIntoPiecesWithNoChangeToItsBits) {
  TestRanks ranks(3, GetParam());
  for (int number = 0; number <= static_cast<int>(DType::kBfloat16); ++number) {
    const std::optional<DType> dtype = DTypeFromNumber(number);
    if (!dtype) continue;
    for (const int64_t bytes : {4008, 1'000'008}) {
      Calls calls = ranks.Make(kAllReduce, {bytes}, DType::kUint8);
      const auto count = static_cast<int64_t>(bytes / SizeOf(*dtype));
      std::vector<const std::byte*> sources;
      for (CollectiveCall& call : calls) {
        call.reduction = Reduction::kMax;
        call.input = Tensor(*dtype, {count}, call.input.storage());
        sources.push_back(call.input.data());
      }
      ASSERT_OK_AND_ASSIGN(Tensor whole, Tensor::Allocate(*dtype, {count}));
      Combine(Reduction::kMax, *dtype, sources, count, whole.mutable_data());
      EXPECT_TRUE(HaveBits(ranks.Run(calls), {whole, whole, whole}));
    }
  }
}

TEST_P(CollectivesTest, ASmallOneTakesOneMessageForEachPeerAndNoOtherThread) {
  TestRanks ranks(3, GetParam());
  EXPECT_TRUE(ranks.MatchReference(ranks.Make(kAllReduce, {1024})));
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(ranks.group(rank).loans, 2);
    EXPECT_EQ(ranks.group(rank).deferrals, 0);
  }
}

TEST_P(CollectivesTest, ALargeOneSendsTheLeastItCanInBoundedPiecesOffTheCallersThread) {
  constexpr int64_t kBytes = 24 * kMiB;
  TestRanks ranks(3, GetParam());
  EXPECT_TRUE(ranks.MatchReference(ranks.Make(kAllReduce, {kBytes / 4})));
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_GT(ranks.group(rank).deferrals, 0);
    EXPECT_LT(ranks.group(rank).most_bytes_lent, 5 * kMiB);
    for (const PeerStats& stats : ranks.group(rank).stats()) {
      EXPECT_NEAR(stats.bytes_sent, kBytes * 2.0 / 3, 256);
      if (GetParam() == "shm") {
        EXPECT_GT(stats.bytes_adopted, kBytes / 4);
      }
    }
  }
}

TEST_P(CollectivesTest, TheOutputIsTheCallersAloneAndComesFromItsAllocator) {
  TestRanks ranks(2, GetParam());
  const auto pool = std::make_shared<MemoryPool>();
  Calls calls = ranks.Make(kAllReduce, {kMiB});
  calls[0].allocator = pool;
  Promise<bool> alone;
  const Future<bool> was_alone = alone.future();
  RunCollective(
      ranks.shared(0), calls[0],
      [&pool, alone = std::move(alone)](absl::StatusOr<Tensor> result) mutable {
        alone.Set(result.ok() && result->is_exclusive() && pool->stats().bytes_in_use >= 4 * kMiB);
      });
  EXPECT_OK(Get(ranks.Start(1, calls[1])));
  EXPECT_TRUE(Get(was_alone).value_or(false));
}

TEST_P(CollectivesTest, EachMayStartTheNextFromItsCallbackWithoutEnd) {
  for (const auto& [size, count] : {std::pair{1, 50'000}, {2, 2000}}) {
    std::atomic<int> finished = 0;
    std::function<void(int, CollectiveCall)> next;
    TestRanks ranks(size, GetParam());
    next = [&](int rank, CollectiveCall call) {
      if (call.index++ == count) return void(++finished);
      RunCollective(ranks.shared(rank), call,
                    [&next, rank, call](const absl::StatusOr<Tensor>& result) {
                      if (result.ok()) next(rank, call);
                    });
    };
    const Calls calls = ranks.Make(kAllReduce, {3});
    for (int rank = 0; rank < size; ++rank) next(rank, calls[rank]);
    EXPECT_TRUE(testing::Eventually([&] { return finished == size; }));
  }
}

INSTANTIATE_TEST_SUITE_P(, CollectivesTest, ::testing::ValuesIn(TransportsUnderTest()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace weft::comm
