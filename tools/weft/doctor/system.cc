// Reads the facts that the kernel shows as files.

#include <linux/capability.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/cgroup.h"
#include "tools/weft/doctor/machine.h"

namespace weft::cli::doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNvidia = "0x10de";
constexpr std::string_view kMellanox = "0x15b3";

// The rest of the first line that starts with `start`, trimmed. Empty if there is none.
std::string ReadLine(const fs::path& file, std::string_view start = "") {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(start)) {
      return std::string(absl::StripAsciiWhitespace(absl::StripPrefix(line, start)));
    }
  }
  return "";
}

// Sorted. With a `stem`, only those that are called that and a number.
std::vector<fs::path> Entries(const fs::path& folder, std::string_view stem = "") {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::string_view rest = name;
    uint32_t number = 0;
    if (stem.empty() || (absl::ConsumePrefix(&rest, stem) && absl::SimpleAtoi(rest, &number))) {
      entries.push_back(entry->path());
    }
  }
  std::ranges::sort(entries);
  return entries;
}

bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }
bool CanOpen(const fs::path& device) { return access(device.c_str(), R_OK | W_OK) == 0; }

// The file holds "4: ACTIVE".
std::string ReadState(const fs::path& file) {
  const std::string line = ReadLine(file);
  const size_t space = line.find(' ');
  return space == std::string::npos ? line : line.substr(space + 1);
}

RdmaCard ReadCard(const fs::path& folder) {
  RdmaCard card = {
      .name = folder.filename(),
      .iommu_translates = ReadLine(folder / "device/iommu_group/type").starts_with("DMA"),
  };
  if (int node = 0; absl::SimpleAtoi(ReadLine(folder / "device/numa_node"), &node)) {
    card.numa_node = node;
  }
  for (const fs::path& port : Entries(folder / "ports")) {
    card.ports.push_back({.number = port.filename(),
                          .state = ReadState(port / "state"),
                          .physical_state = ReadState(port / "phys_state"),
                          .link_layer = ReadLine(port / "link_layer"),
                          .rate = ReadLine(port / "rate")});
  }
  return card;
}

void ReadPciBus(const fs::path& root, System& system) {
  for (const fs::path& device : Entries(root / "sys/bus/pci/devices")) {
    const std::string vendor = ReadLine(device / "vendor");
    const std::string kind = ReadLine(device / "class");
    system.pci_gpus += vendor == kNvidia && kind.starts_with("0x03");
    // Every Ethernet card of Mellanox's has RoCE. Other makers' do not say so here.
    const bool has_rdma = kind.starts_with("0x0207") || kind.starts_with("0x0c06") ||
                          (vendor == kMellanox && kind.starts_with("0x0200"));
    if (has_rdma && !Exists(device / "infiniband")) {
      system.driverless_cards.push_back(device.filename());
    }
  }
}

bool MayLockAnyAmount(const fs::path& root) {
  // The capability counts only in the first user namespace, which maps every id.
  const std::string ids = ReadLine(root / "proc/self/uid_map");
  if (!ids.empty() && !ids.ends_with(" 4294967295")) return false;
  uint64_t capabilities = 0;
  return absl::SimpleHexAtoi(ReadLine(root / "proc/self/status", "CapEff:"), &capabilities) &&
         (capabilities >> CAP_IPC_LOCK & 1) != 0;
}

uint64_t ReadMemoryBytes(const fs::path& root) {
  const std::string total = ReadLine(root / "proc/meminfo", "MemTotal:");
  uint64_t kibibytes = 0;
  return absl::SimpleAtoi(absl::StripSuffix(total, " kB"), &kibibytes) ? kibibytes * 1024 : 0;
}

int CountOnlineCpus(const fs::path& root) {
  // A CPU that cannot be taken offline has no such file.
  const auto is_online = [](const fs::path& cpu) { return ReadLine(cpu / "online") != "0"; };
  return static_cast<int>(
      std::ranges::count_if(Entries(root / "sys/devices/system/cpu", "cpu"), is_online));
}

}  // namespace

bool RdmaCard::is_active() const { return std::ranges::any_of(ports, &RdmaPort::is_active); }

System ReadSystem(const fs::path& root) {
  const std::string cpu_flags = ReadLine(root / "proc/cpuinfo", "flags");
  System system = {
      .memory_bytes = ReadMemoryBytes(root),
      .online_cpus = CountOnlineCpus(root),
      .cpu_quota = CgroupCpuQuota(root),
      .lacks_avx2 = !cpu_flags.empty() && !absl::StrContains(cpu_flags + " ", " avx2 "),
      .huge_pages_disabled = absl::StrContains(
          ReadLine(root / "sys/kernel/mm/transparent_hugepage/enabled"), "[never]"),
      .numa_nodes = static_cast<int>(Entries(root / "sys/devices/system/node", "node").size()),
      .may_lock_any_amount = MayLockAnyAmount(root),
      .can_open_cards = std::ranges::any_of(Entries(root / "dev/infiniband", "uverbs"), CanOpen),
      .can_open_connection_manager = CanOpen(root / "dev/infiniband/rdma_cm"),
      .has_gpu_driver = Exists(root / "proc/driver/nvidia/version"),
      .can_open_gpus = std::ranges::any_of(Entries(root / "dev", "nvidia"), CanOpen),
      .has_peermem = Exists(root / "sys/module/nvidia_peermem"),
  };
  for (const fs::path& card : Entries(root / "sys/class/infiniband")) {
    system.cards.push_back(ReadCard(card));
  }
  ReadPciBus(root, system);
  return system;
}

}  // namespace weft::cli::doctor
