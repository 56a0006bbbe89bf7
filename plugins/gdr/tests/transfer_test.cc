// What is special to gdr when all is well. The conformance suite covers the rest.

#include <gmock/gmock.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/testing.h"
#include "plugins/gdr/region.h"
#include "plugins/gdr/tests/node.h"

namespace weft::plugin::gdr {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TensorView Buffer(Node& node, bool in_arena, uint64_t size) {
  return in_arena ? node.InArena(size) : node.OnHeap(size);
}

TEST(TransferTest, MovesBetweenArenasAndOtherMemoryAcrossTwoCards) {
  Node a({{"card", "rxe0"}, {"staging_bytes", "131072"}});
  Node b({{"card", "rxe1"}, {"port", "1"}, {"gid_index", "1"}, {"staging_bytes", "400000"}});
  ASSERT_OK(Connect(a, b));
  for (const uint64_t size : {uint64_t{1}, 300 * kKiB + 1}) {
    for (int kinds = 0; kinds < 8; ++kinds) {
      SCOPED_TRACE(kinds);
      Node& from = kinds & 4 ? a : b;
      Node& to = kinds & 4 ? b : a;
      const TensorView source = PartOf(Buffer(from, kinds & 1, size + 3), 3, size);
      const TensorView destination = PartOf(Buffer(to, kinds & 2, size + 5), 5, size);
      Fill(source, kinds);
      ASSERT_OK(Move(from, source, to, destination));
      EXPECT_TRUE(Holds(destination, kinds));
    }
  }
}

TEST(TransferTest, CutsATensorThatExceedsTheCardsLargestMessage) {
  Library library;
  std::unique_ptr<Card> card;
  ASSERT_TRUE(Library::Load("", "", &library).ok());
  ASSERT_TRUE(Card::Open(library, {}, {}, &card).ok());
  EXPECT_EQ(card->limits().queue_depth, 1024);
  Node a({}), b({});
  ASSERT_OK(Connect(a, b));
  const TensorView source = a.InArena(card->limits().max_message_bytes + 1);
  const TensorView destination = b.InArena(source.size);
  Fill(source, 1);
  ASSERT_OK(Move(a, source, b, destination));
  EXPECT_TRUE(Holds(destination, 1));
}

// Of these, the first are offered in place. Then the leases run out, and the rest are staged.
TEST(TransferTest, HasMoreOffersThanLeasesAndMoreReadsThanItsQueueHolds) {
  constexpr TransferId kOffers = 16'500;
  Node a({{"queue_depth", "4"}}), b({});
  ASSERT_OK(Connect(a, b));
  const TensorView source = a.InArena(2 * kKiB);
  Fill(source, 1);
  std::vector<Outcome> offers;
  for (TransferId id = 0; id < kOffers; ++id) offers.push_back(a.Offer(id, source));
  EXPECT_LT(offers.back().options().size(), offers.front().options().size());
  std::vector<std::pair<Outcome, TensorView>> fetches;
  for (TransferId id = kOffers - 300; id < kOffers; ++id) {
    const TensorView destination = Buffer(b, id % 2, source.size);
    fetches.emplace_back(b.Fetch(id, destination, offers[id].options()), destination);
  }
  for (const auto& [fetched, destination] : fetches) {
    ASSERT_OK(fetched.Wait());
    ASSERT_TRUE(Holds(destination, 1));
  }
}

TEST(TransferTest, RegistersNothingInASteadyStep) {
  const VerbsShim& shim = FreshShim();
  Node a(ShimSettings()), b(ShimSettings());
  ASSERT_OK(Connect(a, b));
  ExportAllocator& allocator = *a.transport().allocator();
  int after_first_step = 0;
  for (int step = 0; step < 5; ++step) {
    const TensorView output = allocator.Allocate(50 * kKiB);
    ASSERT_OK(Move(a, output, b, b.OnHeap(output.size)));
    ASSERT_OK(Move(b, b.OnHeap(output.size), a, output));
    allocator.Free(output.data);
    if (step == 0) after_first_step = shim.host_registrations;
  }
  EXPECT_GT(after_first_step, 0);
  EXPECT_EQ(shim.host_registrations, after_first_step);
}

TEST(TransferTest, KeepsItsArenasWhenATensorWouldNotFitEvenWithoutThem) {
  const VerbsShim& shim = FreshShim();
  Node::Values settings = ShimSettings();
  settings["arena_limit_bytes"] = absl::StrCat(8 * kMiB);
  Node node(settings);
  ASSERT_OK(node.status());
  ExportAllocator& allocator = *node.transport().allocator();
  node.InArena(4 * kMiB);
  const int before = shim.host_registrations;
  for (int step = 0; step < 3; ++step) {
    allocator.Free(allocator.Allocate(kMiB).data);
    EXPECT_EQ(allocator.Allocate(5 * kMiB).data, nullptr);
  }
  EXPECT_EQ(shim.host_registrations, before + 1);
}

TEST(TransferTest, UsesShallowerQueuesThanACardClaimsIfItMust) {
  FreshShim().deepest_queue = 300;
  Node a(ShimSettings()), b({});
  ASSERT_OK(Connect(a, b));
  EXPECT_OK(Move(a, a.OnHeap(kKiB), b, b.OnHeap(kKiB)));
}

TEST(TransferTest, NeverCallsAReadOfAReleasedSourceASuccess) {
  Node a({}), b({});
  ASSERT_OK(Connect(a, b));
  for (const bool in_arena : {true, false}) {
    const TensorView source = Buffer(a, in_arena, 10 * kKiB);
    const std::string stale = a.Offer(1, source).options();
    ASSERT_OK(a.Release(1).Wait());
    // The same bytes, and the same slot of the lease table, now serve another transfer.
    ASSERT_OK(a.Offer(2, source).Wait());
    EXPECT_FAILS(b.Fetch(1, b.OnHeap(source.size), stale).Wait(), "on offer");
    ASSERT_OK(a.Release(2).Wait());
  }
  EXPECT_OK(b.failure());
}

TEST(TransferTest, SendsTheNewBytesOfAnAddressThatWasMappedAgain) {
  constexpr uint64_t kSize = 256 * kKiB;
  Node a({}), b({});
  ASSERT_OK(Connect(a, b));
  const TensorView destination = b.OnHeap(kSize);
  void* address = nullptr;
  for (int round = 1; round <= 3; ++round) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (round == 1 ? 0 : MAP_FIXED);
    address = mmap(address, kSize, PROT_READ | PROT_WRITE, flags, -1, 0);
    ASSERT_NE(address, MAP_FAILED);
    Fill({address, kSize}, round);
    ASSERT_OK(Move(a, {address, kSize}, b, destination));
    EXPECT_TRUE(Holds(destination, round));
  }
  munmap(address, kSize);

  ExportAllocator& allocator = *a.transport().allocator();
  for (int round = 4; round <= 6; ++round) {
    const int64_t pinned = PinnedKilobytes();
    const TensorView block = allocator.Allocate(kSize);
    EXPECT_GT(PinnedKilobytes(), pinned);
    Fill(block, round);
    ASSERT_OK(Move(a, block, b, destination));
    EXPECT_TRUE(Holds(destination, round));
    allocator.Free(block.data);
    allocator.Trim();
    EXPECT_EQ(PinnedKilobytes(), pinned);
  }
}

TEST(TransferTest, SleepsWhenIdleUnlessToldToKeepPolling) {
  const auto busy_share = [](const char* keep_polling) {
    Node a({{"keep_polling", keep_polling}}), b({});
    EXPECT_OK(Connect(a, b));
    EXPECT_OK(Move(a, a.InArena(kKiB), b, b.InArena(kKiB)));
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::seconds(2));
    return static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / 2;
  };
  EXPECT_LT(busy_share("0"), 0.2);
  EXPECT_GT(busy_share("1"), 0.3);
}

// Runs the current test again in a process of its own, which gives up root's exemption from the
// locked-memory limit, and returns true there. The kernel refuses work for a card that was opened
// under other credentials, and librdmacm keeps cards open.
bool IsBoundByTheLimit() {
  if (std::getenv("WEFT_BOUND_BY_LIMIT") == nullptr) {
    const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
    const std::string command = absl::StrCat(
        "env -u XML_OUTPUT_FILE -u TEST_PREMATURE_EXIT_FILE WEFT_BOUND_BY_LIMIT=1 /proc/", getpid(),
        "/exe --gtest_brief=1 --gtest_filter=", test.test_suite_name(), ".", test.name());
    EXPECT_EQ(std::system(command.c_str()), 0);
    return false;
  }
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  EXPECT_EQ(syscall(SYS_capget, &header, sets), 0);
  sets[0].effective &= ~(1U << CAP_IPC_LOCK);
  EXPECT_EQ(syscall(SYS_capset, &header, sets), 0);
  return true;
}

void SetLimit(uint64_t bytes) {
  const rlimit limit = {bytes, RLIM_INFINITY};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

TEST(LockedMemoryTest, StagesATensorThatCannotBeRegistered) {
  if (!IsBoundByTheLimit()) return;
  constexpr uint64_t kSize = 64 * kMiB;
  Library library;
  std::unique_ptr<Card> card;
  ASSERT_TRUE(Library::Load("", "", &library).ok());
  ASSERT_TRUE(Card::Open(library, {}, {}, &card).ok());
  const auto try_to_register = [&] {
    Region region;
    return ToAbslStatus(Region::Map(*card, kSize, -1, Region::Access::kPeersRead, &region));
  };
  ASSERT_OK(try_to_register());
  SetLimit(8 * kMiB);
  ASSERT_TRUE(testing::FailsWith(try_to_register(), {"register 64 MiB", "`ulimit -l` is 8 MiB"}));

  Node a({}), b({});
  ASSERT_OK(Connect(a, b));
  EXPECT_EQ(a.transport().allocator()->Allocate(kSize).data, nullptr);
  EXPECT_THAT(a.warnings(), AllOf(HasSubstr("64 MiB"), HasSubstr("`ulimit -l` is 8 MiB")));
  const TensorView source = a.OnHeap(kSize);
  const TensorView destination = b.OnHeap(kSize);
  Fill(source, 1);
  ASSERT_OK(Move(a, source, b, destination));
  EXPECT_TRUE(Holds(destination, 1));
}

TEST(LockedMemoryTest, NamesALimitThatIsTooLowForTheQueues) {
  if (!IsBoundByTheLimit()) return;
  SetLimit(64 * kKiB);
  EXPECT_FAILS(Node({}).status(), "`ulimit -l` is 64 KiB");
  SetLimit(kMiB);
  Node a({}), b({});
  EXPECT_FAILS(Connect(a, b), "`ulimit -l` is 1 MiB");
}

TEST(SettingsTest, SaysWhichCardPortOrGidIsMissing) {
  EXPECT_FAILS(Node({{"card", "mlx5_0"}}).status(), "mlx5_0", "rxe0", "rxe1");
  EXPECT_FAILS(Node({{"port", "2"}}).status(), "no port 2");
  EXPECT_FAILS(Node({{"gid_index", "9"}}).status(), "rxe0 port 1 has no GID 9");
}

}  // namespace
}  // namespace weft::plugin::gdr
