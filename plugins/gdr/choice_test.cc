// The decisions that need no card: which one, which address, which node, and how much memory.

#include "plugins/gdr/choice.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "plugins/gdr/card.h"
#include "plugins/gdr/locked_memory.h"
#include "plugins/gdr/survey.h"
#include "plugins/gdr/wire.h"

namespace weft::plugin::gdr {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

Address Ip(const std::string& text, bool infiniband = false) {
  const bool v4 = text.find(':') == std::string::npos;
  Address address = {.ip = std::string(v4 ? 4 : 16, '\0'), .infiniband = infiniband};
  EXPECT_EQ(inet_pton(v4 ? AF_INET : AF_INET6, text.c_str(), address.ip.data()), 1);
  return address;
}

// As mlx5 lists them: each address twice, RoCE v1 first.
PortInfo RocePort(uint32_t number = 1, uint32_t speed = 100'000) {
  return {.number = number,
          .active = true,
          .megabits_per_second = speed,
          .max_message_bytes = 1 << 30,
          .gids = {{0, true, Ip("fe80::1")},
                   {1, false, Ip("fe80::1")},
                   {2, true, Ip("192.0.2.1")},
                   {3, false, Ip("192.0.2.1")}}};
}

// The cards in order, each with its ports and their GIDs; or the error.
std::string Rank(std::vector<CardInfo> cards, const Place& memory, const Settings& settings = {},
                 bool in_detail = false) {
  std::vector<CardInfo> ranked;
  std::string text = RankCards(std::move(cards), settings, memory, &ranked).message();
  for (const CardInfo& card : ranked) {
    text += card.name;
    for (const PortInfo& port : in_detail ? card.ports : std::vector<PortInfo>()) {
      text += " port " + std::to_string(port.number) + ":";
      for (const GidInfo& gid : port.gids) text += std::to_string(gid.index);
    }
  }
  return text;
}

const std::vector<CardInfo> kTwoSockets = {
    {"d", {"/pci80/root0/switch/port1/d", 1}, {RocePort(1, 400'000)}},
    {"c", {"/pci00/root1/switch/port1/c", 0}, {RocePort()}},
    {"b", {"/pci00/root10/b", 0}, {RocePort(1, 200'000)}},
    {"a", {"/pci20/root0/a", 0}, {RocePort()}}};

TEST(RankCardsTest, PrefersTheGpusSwitchThenItsBridgeThenItsNode) {
  EXPECT_EQ(Rank(kTwoSockets, {"/pci00/root1/switch/port2/gpu", 0}), "cbad");
  EXPECT_EQ(Rank(kTwoSockets, {"/pci20/root1/gpu", 0}), "abcd");
  EXPECT_EQ(Rank(kTwoSockets, {"/pcic0/root1/gpu", 1}), "dbac");
}

TEST(RankCardsTest, PrefersTheMemorysNodeAndThenSpeed) {
  EXPECT_EQ(Rank(kTwoSockets, {.numa_node = 0}), "bacd");
  EXPECT_EQ(Rank(kTwoSockets, {}), "dbac");
}

TEST(RankCardsTest, PutsACardThatNobodySetUpLast) {
  std::vector<CardInfo> cards = kTwoSockets;
  cards[0].ports[0].gids.resize(2);
  EXPECT_EQ(Rank(cards, {.numa_node = 1}), "bacd");
}

TEST(RankCardsTest, KeepsActivePortsFastestFirstAndRoceV2Gids) {
  CardInfo card = {"a", {}, {RocePort(1), RocePort(2, 200'000), RocePort(3)}};
  card.ports[2].active = false;
  EXPECT_EQ(Rank({card}, {}, {}, true), "a port 2:13 port 1:13");
  EXPECT_EQ(Rank({card}, {}, {.port = 1, .gid_index = 1}, true), "a port 1:1");
}

TEST(RankCardsTest, ObeysTheNameOfAFarCard) {
  EXPECT_EQ(Rank(kTwoSockets, {.numa_node = 0}, {.card = "d"}), "d");
  EXPECT_THAT(Rank(kTwoSockets, {}, {.card = "e"}), HasSubstr("cards are d, c, b, a"));
}

TEST(RankCardsTest, SaysWhatIsWrongWithEachPort) {
  const std::vector<CardInfo> cards = {{"a", {}, {{.active = false}}},
                                       {"b", {}, {{.active = true, .infiniband = true}}},
                                       {"c", {}, {{.active = true}}}};
  EXPECT_THAT(Rank(cards, {}), AllOf(HasSubstr("a port 1 is down"), HasSubstr("IPoIB"),
                                     HasSubstr("c port 1 has no RoCE v2 GID")));
  EXPECT_THAT(Rank(kTwoSockets, {}, {.gid_index = 2}), HasSubstr("RoCE v1 at GID 2"));
  EXPECT_THAT(Rank(kTwoSockets, {}, {.gid_index = 4}), HasSubstr("has no GID 4"));
  EXPECT_THAT(Rank(kTwoSockets, {}, {.port = 2}), HasSubstr("no port 2"));
}

std::string PathBetween(const std::vector<Address>& ours, const std::vector<Address>& theirs) {
  Path path;
  const Status status = ChoosePath(ours, theirs, &path);
  return status.ok() ? path.from.ToString() + " " + path.to.ToString() : status.message();
}

TEST(ChoosePathTest, PrefersOneSubnetThenIpv4AndALinkLocalAddressLast) {
  const std::vector<Address> ours = {Ip("fe80::1"), Ip("2001:db8::1"), Ip("192.0.2.1"),
                                     Ip("192.0.2.129")};
  EXPECT_EQ(PathBetween(ours, {Ip("2001:db8::2"), Ip("198.51.100.1"), Ip("192.0.2.140")}),
            "192.0.2.129 192.0.2.140");
  EXPECT_EQ(PathBetween(ours, {Ip("fe80::2"), Ip("2001:db8:f::2")}), "2001:db8::1 2001:db8:f::2");
  EXPECT_EQ(PathBetween(ours, {Ip("fe80::2")}), "fe80::1 fe80::2");
}

TEST(ChoosePathTest, NeverMixesInfinibandWithRoce) {
  EXPECT_EQ(PathBetween({Ip("192.0.2.1"), Ip("198.51.100.1", true)}, {Ip("192.0.2.2", true)}),
            "198.51.100.1 192.0.2.2");
  EXPECT_THAT(PathBetween({Ip("192.0.2.1")}, {Ip("192.0.2.2", true)}),
              AllOf(HasSubstr("192.0.2.1 on RoCE"), HasSubstr("192.0.2.2 on InfiniBand")));
}

TEST(PlaceTest, ReadsCardsGpusAndCpusFromSysfs) {
  const fs::path sysfs = fs::canonical(::testing::TempDir()) / "sysfs";
  fs::remove_all(sysfs);
  const auto add_device = [&](const fs::path& link, const fs::path& folder, int node) {
    fs::create_directories(sysfs / folder);
    fs::create_directories((sysfs / link).parent_path());
    fs::create_directory_symlink(sysfs / folder, sysfs / link);
    std::ofstream(sysfs / folder / "numa_node") << node << "\n";
  };
  add_device("class/infiniband/mlx5_1/device", "devices/pci80/0000:81:00.0", 3);
  add_device("bus/pci/devices/0000:82:00.0", "devices/pci80/0000:82:00.0", 2);
  for (const char* cpu : {"node0/cpu0", "node3/cpu1", "node3/cpu2", "power"}) {
    fs::create_directories(sysfs / "devices/system/node" / cpu);
  }

  const Place card = PlaceOfCard("mlx5_1", sysfs);
  EXPECT_EQ(card.pci_path, sysfs / "devices/pci80/0000:81:00.0");
  const Place gpu = PlaceOfGpu({.pci_address = "0000:82:00.0"}, sysfs);
  EXPECT_EQ(gpu.pci_path, sysfs / "devices/pci80/0000:82:00.0");
  const Place unknown = PlaceOfCard("rxe0", sysfs);
  EXPECT_EQ(unknown.pci_path, "");
  EXPECT_EQ(StagingNode(card, &gpu), 2);
  EXPECT_EQ(StagingNode(card, &unknown), 3);
  EXPECT_EQ(StagingNode(card, nullptr), 3);
  EXPECT_EQ(StagingNode(unknown, nullptr), -1);

  cpu_set_t cpus = {};
  CPU_SET(1, &cpus);
  CPU_SET(2, &cpus);
  EXPECT_EQ(PlaceOfCpus(cpus, sysfs).numa_node, 3);
  CPU_SET(0, &cpus);
  EXPECT_EQ(PlaceOfCpus(cpus, sysfs).numa_node, -1);
}

TEST(LimitsTest, CapsTheDepthByEitherKindOfQueue) {
  const CardInfo card = {"a", {}, {RocePort(), {.max_message_bytes = 4096}}};
  EXPECT_EQ(LimitsOf({.max_qp_wr = 9999, .max_cqe = 9999}, card, 1024).queue_depth, 1024);
  EXPECT_EQ(LimitsOf({.max_qp_wr = 500, .max_cqe = 9999}, card, 1024).queue_depth, 500);
  EXPECT_EQ(LimitsOf({.max_qp_wr = 9999, .max_cqe = 301}, card, 1024).queue_depth, 100);
  EXPECT_EQ(LimitsOf({}, card, 1024).max_message_bytes, 4096);
}

TEST(LimitsTest, LeavesRoomForQueuesUnderALockedMemoryLimit) {
  constexpr uint64_t kGiB = 1024 * kMiB;
  const auto in_kib = [](const Settings& settings, std::optional<uint64_t> limit) {
    const Budget budget = MakeBudget(settings, limit, 64 * kGiB);
    return std::pair<int, int>(budget.staging / kKiB, budget.arenas / kKiB);
  };
  EXPECT_EQ(in_kib({}, std::nullopt), std::pair(8 << 10, 16 << 20));
  EXPECT_EQ(in_kib({}, 8 * kMiB), std::pair(512, 2048));
  EXPECT_EQ(in_kib({}, kGiB), std::pair(8 << 10, 752 << 10));
  EXPECT_EQ(in_kib({.arena_limit_bytes = 0}, 0), std::pair(64, 0));
}

TEST(LimitsTest, LetsTheCardGiveUpWithinHalfOfTheTimeout) {
  EXPECT_EQ(AckTimeoutFor(4000), 16);  // Seven tries of 268 ms.
  EXPECT_EQ(AckTimeoutFor(3700), 15);
  EXPECT_EQ(AckTimeoutFor(3'600'000), 20);
}

}  // namespace
}  // namespace weft::plugin::gdr
