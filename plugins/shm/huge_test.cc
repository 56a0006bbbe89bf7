#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>

#include "plugins/shm/test_host.h"
#include "plugins/support/system.h"

namespace weft::plugin::shm {
namespace {

TEST(ShmHugeTest, MovesOverFourGibibytesThroughTheRingAndFromAnArena) {
  constexpr uint64_t kSize = (4096 * kMiB) + 1;
  constexpr PeerId kPeer = 1;
  TestHost a({{"arena_limit_bytes", std::to_string(2 * kSize)}});
  TestHost b;
  ASSERT_TRUE(Join(a, b, kPeer));
  // Zero pages that are only read take no memory.
  const std::unique_ptr<void, void (*)(void*)> heap(std::calloc(kSize, 1), std::free);
  const auto copy = std::make_unique_for_overwrite<std::byte[]>(kSize);

  TransferId id = 0;
  for (void* memory : {heap.get(), a->allocator()->Allocate(kSize).data}) {
    ASSERT_NE(memory, nullptr);
    const std::span source(static_cast<std::byte*>(memory), kSize);
    ++id;
    for (uint64_t i = 0; i < kSize; i += 64 * kKiB) {
      source[i] = static_cast<std::byte>((id + (i / (64 * kKiB))) % 251);
    }
    const Result fetched = b.Fetch(kPeer, id, {copy.get(), kSize}, a.Offer(kPeer, id, source));
    ASSERT_TRUE(RunUntil({&a, &b}, [&] { return fetched.ready(); }));
    EXPECT_EQ(fetched.text(), "ok");
    EXPECT_EQ(std::memcmp(copy.get(), source.data(), kSize), 0);
    EXPECT_TRUE(a.Release(kPeer, id).ok());
  }
}

}  // namespace
}  // namespace weft::plugin::shm
