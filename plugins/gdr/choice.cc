#include "plugins/gdr/choice.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {
namespace {

// Keeps the port's usable GIDs. Returns why it is of no use, or nothing.
std::string Narrow(PortInfo& port, const Settings& settings) {
  if (!port.active) return "is down";
  if (settings.gid_index) {
    std::erase_if(port.gids, [&](const GidInfo& gid) { return gid.index != *settings.gid_index; });
    if (port.gids.empty()) return absl::StrCat("has no GID ", *settings.gid_index);
    if (port.gids[0].roce_v1) {
      return absl::StrCat("has RoCE v1 at GID ", *settings.gid_index, ", but gdr needs RoCE v2");
    }
  }
  std::erase_if(port.gids,
                [](const GidInfo& gid) { return gid.roce_v1 || !gid.address.is_valid(); });
  if (!port.gids.empty()) return "";
  return port.infiniband ? "has no IP address; give its IPoIB interface one"
                         : "has no RoCE v2 GID; give its network interface an IP address";
}

// Adds to `problems` why each port that is dropped is of no use.
void Narrow(CardInfo& card, const Settings& settings, std::vector<std::string>& problems) {
  std::vector<PortInfo> usable;
  for (PortInfo& port : card.ports) {
    if (settings.port && port.number != *settings.port) continue;
    if (const std::string problem = Narrow(port, settings); !problem.empty()) {
      problems.push_back(absl::StrCat(card.name, " port ", port.number, " ", problem));
    } else {
      usable.push_back(std::move(port));
    }
  }
  std::ranges::stable_sort(usable, std::greater(), &PortInfo::megabits_per_second);
  card.ports = std::move(usable);
}

// Larger is better.
auto Merit(const CardInfo& card, const Place& memory) {
  // An Ethernet port that nobody has set up still has a link-local address.
  const bool set_up = std::ranges::any_of(card.ports, [](const PortInfo& port) {
    return std::ranges::any_of(port.gids, [](auto& gid) { return !gid.address.is_link_local(); });
  });
  const bool same_node = memory.numa_node >= 0 && card.place.numa_node == memory.numa_node;
  const std::filesystem::path ours = card.place.pci_path;
  const std::filesystem::path theirs = memory.pci_path;
  const auto shared_bridges = std::distance(ours.begin(), std::ranges::mismatch(ours, theirs).in1);
  return std::tuple(set_up, same_node, shared_bridges, card.ports[0].megabits_per_second);
}

int SharedBits(const std::string& a, const std::string& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  const int whole = 8 * static_cast<int>(in_a - a.begin());
  return in_a == a.end() ? whole : whole + std::countl_zero(static_cast<uint8_t>(*in_a ^ *in_b));
}

std::string Describe(std::span<const Address> addresses) {
  return absl::StrJoin(addresses, ", ", [](std::string* out, const Address& address) {
    absl::StrAppend(out, address.ToString(), address.infiniband ? " on InfiniBand" : " on RoCE");
  });
}

}  // namespace

Status RankCards(std::vector<CardInfo> cards, const Settings& settings, const Place& memory,
                 std::vector<CardInfo>* ranked) {
  if (!settings.card.empty()) {
    const std::string names =
        absl::StrJoin(cards, ", ", [](std::string* out, auto& card) { *out += card.name; });
    std::erase_if(cards, [&](const CardInfo& card) { return card.name != settings.card; });
    if (cards.empty()) {
      return {Code::kInvalidArgument, absl::StrCat("the setting gdr.card is \"", settings.card,
                                                   "\", but this machine's cards are ", names)};
    }
  }
  std::vector<std::string> problems;
  for (CardInfo& card : cards) Narrow(card, settings, problems);
  std::erase_if(cards, [](const CardInfo& card) { return card.ports.empty(); });
  if (cards.empty()) {
    if (problems.empty()) problems = {absl::StrCat("there is no port ", settings.port.value_or(1))};
    return Unavailable("no RDMA port can be used: ", absl::StrJoin(problems, "; "));
  }
  std::ranges::sort(cards, {}, &CardInfo::name);
  std::ranges::stable_sort(cards, std::greater(), [&](auto& card) { return Merit(card, memory); });
  *ranked = std::move(cards);
  return {};
}

Status ChoosePath(std::span<const Address> ours, std::span<const Address> theirs, Path* path) {
  std::optional<std::tuple<bool, bool, int>> best;
  for (const Address& from : ours) {
    for (const Address& to : theirs) {
      if (from.infiniband != to.infiniband || from.ip.size() != to.ip.size() ||
          from.is_link_local() != to.is_link_local()) {
        continue;
      }
      const std::tuple merit(!from.is_link_local(), from.ip.size() == 4,
                             SharedBits(from.ip, to.ip));
      if (best && merit <= *best) continue;
      best = merit;
      *path = {from, to};
      path->from.port = 0;
      path->to.interface = from.interface;
    }
  }
  if (best) return {};
  return Unavailable("the cards share no network: one has ", Describe(ours), " and the other ",
                     Describe(theirs), "; choose others with the setting gdr.card");
}

int StagingNode(const Place& card, const Place* gpu) {
  return gpu != nullptr && gpu->numa_node >= 0 ? gpu->numa_node : card.numa_node;
}

}  // namespace weft::plugin::gdr
