#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "plugins/gdr/free_list.h"
#include "plugins/gdr/leases.h"
#include "plugins/gdr/staging_pool.h"

namespace weft::plugin::gdr {
namespace {

TEST(FreeListTest, KeepsBlocksApartAndMergesThemAgain) {
  std::vector<std::byte> memory(64 * kKiB);
  FreeList list({memory.data(), memory.size()});
  std::mt19937 random(1);
  std::vector<Span> taken;
  const auto return_one = [&] {
    std::swap(taken[random() % taken.size()], taken.back());
    std::fill_n(taken.back().data, taken.back().size, std::byte{0});
    list.Return(taken.back().data);
    taken.pop_back();
  };
  for (int i = 0; i < 3000; ++i) {
    const std::optional<Span> block = list.Take(1 + random() % 2000);
    if (!block) {
      return_one();
      continue;
    }
    ASSERT_TRUE(list.whole().Holds(block->data, block->size));
    ASSERT_EQ(list.whole().OffsetOf(block->data) % 64, 0);
    ASSERT_EQ(std::count(block->data, block->data + block->size, std::byte{0}), block->size);
    std::fill_n(block->data, block->size, std::byte{1});
    taken.push_back(*block);
  }
  while (!taken.empty()) return_one();
  EXPECT_TRUE(list.is_unused());
  EXPECT_FALSE(list.Take(UINT64_MAX));
  EXPECT_TRUE(list.Take(memory.size()));
}

TEST(StagingPoolTest, ServesInOrderAndTakesBackWhatALostPeerHeld) {
  std::byte memory[256];
  StagingPool pool({memory, sizeof memory});
  std::string served;
  const int lost = 0, other = 0;
  const auto ask = [&](const int* owner, uint64_t size, char name) {
    pool.Acquire(owner, size, [&served, name](Span) { served += name; });
  };
  ask(&lost, 192, 'a');
  ask(&other, 128, 'b');
  ask(&lost, 64, 'c');
  ask(&other, 64, 'd');
  ask(&other, 128, 'e');
  EXPECT_EQ(served, "a") << "a small request overtook a large one";
  pool.Reclaim(&lost);
  EXPECT_EQ(served, "abd");
  pool.Return({memory + 128});
  EXPECT_EQ(served, "abde");
}

TEST(StagingPoolTest, NeverNestsGrants) {
  std::byte memory[64];
  StagingPool pool({memory, sizeof memory});
  int grants = 0, depth = 0;
  std::function<void(Span)> again = [&](const Span& buffer) {
    EXPECT_EQ(++depth, 1);
    pool.Return(buffer);
    if (++grants < 100) pool.Acquire(nullptr, 64, again);
    --depth;
  };
  pool.Acquire(nullptr, 64, again);
  EXPECT_EQ(grants, 100);
}

TEST(LeasesTest, ASlotVouchesForOneOfferOnly) {
  uint64_t table[2] = {};
  Leases leases({reinterpret_cast<std::byte*>(table), sizeof table}, 77);
  const RemoteSpan source = {1000, 50, 3};
  const Leases::Lease first = leases.Grant(9, source).value();
  const uint64_t word = Leases::Word(first.serial, 9, source);
  EXPECT_EQ(table[first.slot], word);
  EXPECT_NE(Leases::Word(first.serial, 8, source), word);
  EXPECT_NE(Leases::Word(first.serial, 9, source.Part(1, 50)), word);
  EXPECT_NE(Leases::Word(first.serial, 9, source.Part(0, 51)), word);
  EXPECT_FALSE(leases.Grant(10, source));
  leases.Revoke(first);
  EXPECT_EQ(table[first.slot], 0);
  EXPECT_EQ(leases.Grant(9, source).value().slot, first.slot);
  EXPECT_NE(table[first.slot], word);
  EXPECT_EQ(table[0], 77);
}

}  // namespace
}  // namespace weft::plugin::gdr
