// What `weft doctor` knows about a machine. These are facts only; checks.h judges them.

#ifndef TOOLS_WEFT_DOCTOR_MACHINE_H_
#define TOOLS_WEFT_DOCTOR_MACHINE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/transport/plugin_info.h"

namespace weft::cli::doctor {

struct RdmaPort {
  std::string number;
  std::string state;           // "ACTIVE", "INIT", "DOWN".
  std::string physical_state;  // "LinkUp", "Polling", "Disabled".
  std::string link_layer;      // "InfiniBand", "Ethernet".
  std::string rate;            // "200 Gb/sec (4X HDR)".

  bool is_active() const { return state == "ACTIVE"; }
};

struct RdmaCard {
  std::string name;
  int numa_node = -1;             // -1: unknown.
  bool iommu_translates = false;  // The IOMMU does not just pass its traffic through.
  std::vector<RdmaPort> ports;

  bool is_active() const;
};

// What the kernel shows in /proc, /sys and /dev. In a container, the first two also show hardware
// that was not passed in.
struct System {
  uint64_t memory_bytes = 0;
  int online_cpus = 0;
  std::optional<double> cpu_quota;
  bool lacks_avx2 = false;
  bool huge_pages_disabled = false;
  int numa_nodes = 0;
  // Whether this process is exempt from the locked-memory limit.
  bool may_lock_any_amount = false;

  std::vector<std::string> driverless_cards;  // PCI addresses.
  std::vector<RdmaCard> cards;
  bool can_open_cards = false;
  bool can_open_connection_manager = false;

  int pci_gpus = 0;
  bool has_gpu_driver = false;
  bool can_open_gpus = false;
  bool has_peermem = false;
};

struct Gpu {
  std::string name;
  absl::Status status;  // Of opening it and taking a little memory. The rest counts only if OK.
  std::string model;
  int numa_node = -1;
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  bool exports_dma_buf = false;
};

// What this process is allowed, and what works in it.
struct Process {
  int allowed_cpus = 0;
  int usable_cores = 0;
  // Soft limits. Empty: none.
  std::optional<uint64_t> locked_bytes;
  std::optional<uint64_t> descriptors;
  std::optional<uint64_t> file_bytes;
  uint64_t free_dev_shm_bytes = 0;

  std::vector<std::string> ignored_plugin_folders;
  std::vector<PluginInfo> transports;

  absl::Status credentials;  // Whether those in the environment are well formed.
  bool has_token = false;
  bool has_tls = false;

  PluginInfo cuda;
  bool gpus_are_hidden = false;  // By CUDA_VISIBLE_DEVICES.
  std::vector<Gpu> gpus;

  // Null if there is no such plugin.
  const PluginInfo* FindTransport(const std::string& name) const;
};

struct Machine {
  System system;
  Process process;
};

// Reads proc, sys and dev under `root`. What cannot be read keeps its default.
System ReadSystem(const std::filesystem::path& root = "/");

// Loads and tries each plugin, and opens each GPU in turn. It calls no other process.
Process ProbeProcess();

}  // namespace weft::cli::doctor

#endif  // TOOLS_WEFT_DOCTOR_MACHINE_H_
