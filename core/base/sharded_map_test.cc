#include "core/base/sharded_map.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>

namespace weft {
namespace {

TEST(ShardedMapTest, HasAPowerOfTwoOfShards) {
  EXPECT_EQ(ShardedMap<int>(0).shards(), 1);
  EXPECT_EQ(ShardedMap<int>(5).shards(), 8);
  EXPECT_TRUE(std::has_single_bit(ShardedMap<int>().shards()));
}

TEST(ShardedMapTest, MakesEachValueOnceHoweverManyAskForIt) {
  constexpr int kIds = 2000;
  ShardedMap<int> map(4);
  std::atomic<int> made = 0;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int id = 0; id < kIds; ++id) {
          const auto make = [&] {
            ++made;
            return -id;
          };
          EXPECT_EQ(map.FindOrAdd(id, make), -id);
        }
      });
    }
  }
  EXPECT_EQ(made, kIds);
  EXPECT_EQ(map.Find(7), -7);
  EXPECT_EQ(map.Take(7), -7);
  EXPECT_EQ(map.Take(7), std::nullopt);
  EXPECT_EQ(map.Find(7), std::nullopt);
  EXPECT_EQ(map.size(), kIds - 1);
}

TEST(ShardedMapTest, AValuesDestructorMayUseTheMap) {
  ShardedMap<std::shared_ptr<void>> map(1);
  map.FindOrAdd(1, [&] { return std::shared_ptr<void>(nullptr, [&](void*) { map.Take(2); }); });
  map.FindOrAdd(2, [] { return nullptr; });
  map.Take(1);
  EXPECT_EQ(map.size(), 0);
}

}  // namespace
}  // namespace weft
