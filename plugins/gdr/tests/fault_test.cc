// Peers that die or freeze, and a network that loses packets.

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "core/base/testing.h"
#include "plugins/gdr/span.h"
#include "plugins/gdr/tests/node.h"
#include "plugins/gdr/tests/remote_node.h"

namespace weft::plugin::gdr {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr std::chrono::seconds kPromisedDeadline(5);

// With the plugin's own deadline, in place of the tests' patient one.
Node::Values OnCard(const char* card) { return {{"card", card}, {"timeout_ms", "4000"}}; }

// Drops RoCE packets of more than so many bytes in the guest, for as long as it lives.
class Blackout {
 public:
  explicit Blackout(int above = 0) {
    const std::string command =
        "nft 'add table inet weft; "
        "add chain inet weft in { type filter hook input priority 0; }; "
        "add rule inet weft in udp dport 4791 udp length > " +
        std::to_string(above) + " drop'";
    CHECK_EQ(std::system(command.c_str()), 0);
  }
  ~Blackout() { CHECK_EQ(std::system("nft delete table inet weft"), 0); }
};

class FaultTest : public ::testing::Test {
 protected:
  ~FaultTest() override { EXPECT_EQ(PinnedKilobytes(), pinned_); }

  const int64_t pinned_ = PinnedKilobytes();
};

TEST_F(FaultTest, FailsAllThatIsPendingWhenThePeerIsKilledMidRead) {
  Node node(OnCard("rxe0"));
  RemoteNode peer;
  ASSERT_OK(peer.Connect(node));
  ASSERT_OK(node.Offer(1, node.InArena(kKiB)).Wait());
  ASSERT_OK(node.Offer(2, node.OnHeap(kKiB)).Wait());

  // Far more than can cross before the kill, and than the queue holds.
  constexpr uint64_t kSize = 256 * kKiB;
  const std::vector<std::string> in_place = peer.Offer(1, 2000, kSize, /*in_arena=*/true);
  const std::vector<std::string> staged = peer.Offer(3001, 10, kSize, /*in_arena=*/false);
  const TensorView destinations[] = {node.InArena(kSize), node.OnHeap(kSize)};
  std::vector<Outcome> fetches;
  for (size_t i = 0; i < in_place.size(); ++i) {
    fetches.push_back(node.Fetch(1 + i, destinations[i % 100 == 99], in_place[i]));
  }
  for (size_t i = 0; i < staged.size(); ++i) {
    fetches.push_back(node.Fetch(3001 + i, destinations[0], staged[i]));
  }
  ASSERT_OK(fetches.front().Wait());
  ASSERT_FALSE(fetches[in_place.size() - 1].fired());

  const Clock::time_point killed = Clock::now();
  peer.Signal(SIGKILL);
  int failed = 0;
  for (const Outcome& fetched : fetches) failed += !fetched.Wait().ok();
  EXPECT_LT(Clock::now() - killed, kPromisedDeadline);
  EXPECT_GT(failed, staged.size());
  EXPECT_FALSE(fetches.back().Wait().ok());
  EXPECT_FALSE(node.failure().ok());
  EXPECT_OK(node.Release(1).Wait());
  EXPECT_OK(node.Release(2).Wait());
}

TEST_F(FaultTest, ReadsAnArenaWithNoHelpFromItsFrozenOwner) {
  Node node({{"card", "rxe0"}});
  RemoteNode peer;
  ASSERT_OK(peer.Connect(node));
  const std::string in_place = peer.Offer(1, 1, kMiB, /*in_arena=*/true)[0];
  const std::string staged = peer.Offer(2, 1, kMiB, /*in_arena=*/false)[0];
  peer.Signal(SIGSTOP);
  const TensorView first = node.InArena(kMiB);
  const TensorView second = node.InArena(kMiB);
  const Outcome needs_the_owner = node.Fetch(2, second, staged);
  ASSERT_OK(node.Fetch(1, first, in_place).Wait());
  EXPECT_TRUE(Holds(first, 1));
  EXPECT_FALSE(needs_the_owner.fired());
  peer.Signal(SIGCONT);
  ASSERT_OK(needs_the_owner.Wait());
  EXPECT_TRUE(Holds(second, 2));
}

TEST_F(FaultTest, ReturnsWhileTheTransferIsHeldUp) {
  Node a({{"card", "rxe0"}}), b({{"card", "rxe1"}});
  ASSERT_OK(Connect(a, b));
  const TensorView source = a.InArena(64 * kKiB);
  const TensorView destination = b.InArena(source.size);
  Fill(source, 1);
  Fill(destination, 2);
  const std::string options = a.Offer(1, source).options();
  std::optional<Blackout> blackout(std::in_place);
  const Outcome fetched = b.Fetch(1, destination, options);
  EXPECT_FALSE(fetched.WaitFor(milliseconds(300)));
  EXPECT_TRUE(Holds(destination, 2));
  blackout.reset();
  ASSERT_OK(fetched.Wait());
  EXPECT_TRUE(Holds(destination, 1));
}

TEST_F(FaultTest, FailsAllThatIsPendingWhenPacketsAreDropped) {
  Node a(OnCard("rxe0")), b(OnCard("rxe1"));
  ASSERT_OK(Connect(a, b));
  constexpr TransferId kEach = 40;
  std::vector<std::string> options;
  for (TransferId id = 0; id < kEach; ++id) {
    options.push_back(a.Offer(id, id % 2 ? a.InArena(8 * kKiB) : a.OnHeap(8 * kKiB)).options());
  }
  const TensorView destinations[] = {b.InArena(8 * kKiB), b.OnHeap(8 * kKiB)};

  const Blackout blackout;
  const Clock::time_point start = Clock::now();
  std::vector<Outcome> fetches;
  for (TransferId id = 0; id < kEach; ++id) {
    fetches.push_back(b.Fetch(id, destinations[id / 2 % 2], options[id]));
  }
  for (const Outcome& fetched : fetches) EXPECT_FAILS(fetched.Wait(), "stopped answering");
  // The sender has posted nothing for these transfers, and must find out all the same.
  EXPECT_TRUE(testing::Eventually([&] { return !a.failure().ok(); }));
  for (TransferId id = 0; id < kEach; ++id) EXPECT_OK(a.Release(id).Wait());
  EXPECT_LT(Clock::now() - start, kPromisedDeadline);
}

TEST_F(FaultTest, DoesNotConnectOverANetworkThatDropsFullPackets) {
  Node a(OnCard("rxe0")), b(OnCard("rxe1"));
  const Blackout narrow(1500);
  EXPECT_FALSE(Connect(a, b).ok());
}

TEST_F(FaultTest, UsesTheSmallerMtuOfTheTwoEnds) {
  ASSERT_EQ(std::system("ip link set veth1 mtu 1500"), 0);
  const absl::Cleanup restore = [] { CHECK_EQ(std::system("ip link set veth1 mtu 4200"), 0); };
  const Blackout narrow(1500);
  // Each round draws new instances, which must not decide who dials.
  for (int round = 0; round < 6; ++round) {
    Node a({{"card", "rxe0"}, {"staging_bytes", "131072"}});
    Node b({{"card", "rxe1"}, {"staging_bytes", "131072"}});
    ASSERT_OK(Connect(a, b));
    ASSERT_OK(Move(a, a.OnHeap(8 * kKiB), b, b.OnHeap(8 * kKiB)));
  }
}

TEST_F(FaultTest, GivesALostPeerThatWakesUpAnErrorAndNoBytes) {
  Node a({{"card", "rxe0"}}), b(OnCard("rxe1"));
  ASSERT_OK(Connect(a, b));
  const TensorView source = a.InArena(8 * kKiB);
  const TensorView destination = b.InArena(source.size);
  Fill(destination, 1);
  const std::string options = a.Offer(1, source).options();
  Outcome fetched;
  {
    const Blackout blackout;
    fetched = b.Fetch(1, destination, options);
    ASSERT_OK(a.Disconnect().Wait());
    Fill(source, 2);
  }
  EXPECT_FALSE(fetched.Wait().ok());
  EXPECT_TRUE(Holds(destination, 1));
}

}  // namespace
}  // namespace weft::plugin::gdr
