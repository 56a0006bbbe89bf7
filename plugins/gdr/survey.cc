#include "plugins/gdr/survey.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <fstream>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace weft::plugin::gdr {
namespace {

namespace fs = std::filesystem;

std::string FirstWord(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

Place PlaceOfDevice(const fs::path& link) {
  std::error_code ignored;
  Place place = {.pci_path = fs::canonical(link, ignored)};
  if (int node = 0; absl::SimpleAtoi(FirstWord(link / "numa_node"), &node)) place.numa_node = node;
  return place;
}

// The addresses of the IPoIB interfaces whose hardware address ends with this GID.
std::vector<Address> InfinibandAddresses(const ibv_gid& gid) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const Handle<ifaddrs> owner(first, freeifaddrs);
  std::vector<Address> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const std::string hardware = absl::StrReplaceAll(
        FirstWord(fs::path("/sys/class/net") / entry->ifa_name / "address"), {{":", ""}});
    if (!hardware.ends_with(absl::BytesToHexString(BytesOf(gid)))) continue;
    Address address = {.infiniband = true, .interface = if_nametoindex(entry->ifa_name)};
    if (entry->ifa_addr->sa_family == AF_INET) {
      address.ip = BytesOf(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr);
    } else if (entry->ifa_addr->sa_family == AF_INET6) {
      address.ip = BytesOf(reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr);
    }
    if (address.is_valid()) addresses.push_back(address);
  }
  return addresses;
}

// A RoCE v2 GID is an IP address.
Address RoceAddress(const ibv_gid_entry& entry) {
  constexpr std::string_view kMappedIpv4("\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
  const std::string gid = BytesOf(entry.gid);
  return {.ip = std::string(absl::StripPrefix(gid, kMappedIpv4)), .interface = entry.ndev_ifindex};
}

uint32_t MegabitsPerSecond(const std::string& card, uint32_t port) {
  double gigabits = 0;
  const std::string rate =
      FirstWord(absl::StrCat("/sys/class/infiniband/", card, "/ports/", port, "/rate"));
  return absl::SimpleAtod(rate, &gigabits) ? static_cast<uint32_t>(gigabits * 1000) : 0;
}

std::vector<GidInfo> SurveyGids(const Library& library, ibv_context* context, uint32_t port,
                                int count) {
  std::vector<GidInfo> gids;
  for (uint32_t index = 0; index < count; ++index) {
    ibv_gid_entry entry = {};
    if (library.verbs.query_gid_ex(context, port, index, &entry, 0, sizeof entry) != 0) continue;
    if (entry.gid_type == IBV_GID_TYPE_IB) {
      for (const Address& address : InfinibandAddresses(entry.gid)) {
        gids.push_back({.index = index, .address = address});
      }
    } else {
      gids.push_back({index, entry.gid_type == IBV_GID_TYPE_ROCE_V1, RoceAddress(entry)});
    }
  }
  return gids;
}

}  // namespace

CardInfo SurveyCard(const Library& library, ibv_context* context) {
  CardInfo card = {.name = context->device->name, .place = PlaceOfCard(context->device->name)};
  ibv_device_attr device = {};
  if (library.verbs.query_device(context, &device) != 0) return card;
  for (uint32_t number = 1; number <= device.phys_port_cnt; ++number) {
    ibv_port_attr attributes = {};
    // The exported function fills in the older, shorter form of the struct.
    if (library.verbs.query_port(context, number,
                                 reinterpret_cast<_compat_ibv_port_attr*>(&attributes)) != 0) {
      continue;
    }
    PortInfo& port = card.ports.emplace_back();
    port.number = number;
    port.active = attributes.state == IBV_PORT_ACTIVE;
    port.infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
    port.megabits_per_second = MegabitsPerSecond(card.name, number);
    port.max_message_bytes = attributes.max_msg_sz;
    port.mtu = 128U << attributes.active_mtu;
    if (port.active) port.gids = SurveyGids(library, context, number, attributes.gid_tbl_len);
  }
  return card;
}

Place PlaceOfCard(const std::string& name, const fs::path& sysfs) {
  return PlaceOfDevice(sysfs / "class/infiniband" / name / "device");
}

Place PlaceOfGpu(const DeviceInfo& gpu, const fs::path& sysfs) {
  Place place;
  if (!gpu.pci_address.empty()) place = PlaceOfDevice(sysfs / "bus/pci/devices" / gpu.pci_address);
  if (gpu.numa_node >= 0) place.numa_node = gpu.numa_node;
  return place;
}

Place PlaceOfCpus(const cpu_set_t& cpus, const fs::path& sysfs) {
  std::set<int> nodes;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(sysfs / "devices/system/node", ignored)) {
    int node = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(entry.path().filename().native(), "node"), &node)) {
      continue;
    }
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &cpus) && fs::exists(entry.path() / absl::StrCat("cpu", cpu), ignored)) {
        nodes.insert(node);
        break;
      }
    }
  }
  return {.numa_node = nodes.size() == 1 ? *nodes.begin() : -1};
}

}  // namespace weft::plugin::gdr
