// Chooses a card, its ports and GIDs, and the way to a peer. These functions only compute.

#ifndef PLUGINS_GDR_CHOICE_H_
#define PLUGINS_GDR_CHOICE_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/transport/sdk/status.h"
#include "plugins/gdr/address.h"
#include "plugins/gdr/settings.h"

namespace weft::plugin::gdr {

// Where a card, a GPU or some memory sits in the machine.
struct Place {
  // The sysfs folder of a PCI device, which names each bridge above it. Empty: unknown, or none.
  std::string pci_path;
  int numa_node = -1;  // -1: unknown, or several.
};

struct GidInfo {
  uint32_t index = 0;
  bool roce_v1 = false;
  Address address;
};

struct PortInfo {
  uint32_t number = 1;
  bool active = false;
  bool infiniband = false;
  uint32_t megabits_per_second = 0;
  uint32_t max_message_bytes = 0;
  std::vector<GidInfo> gids;
  uint32_t mtu = 0;  // In bytes.
};

struct CardInfo {
  std::string name;
  Place place;
  std::vector<PortInfo> ports;
};

// The cards that can be used, each with only the ports and GIDs that can. The nearest to `memory`
// comes first, and of those the fastest. With none, the error says what is wrong with each.
Status RankCards(std::vector<CardInfo> cards, const Settings& settings, const Place& memory,
                 std::vector<CardInfo>* ranked);

struct Path {
  Address from;
  Address to;
};

// Of the pairs of addresses that could reach each other, the one that is likeliest to.
Status ChoosePath(std::span<const Address> ours, std::span<const Address> theirs, Path* path);

// The node for memory that both the card and, if there is one, the GPU will touch. -1: any.
int StagingNode(const Place& card, const Place* gpu);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_CHOICE_H_
