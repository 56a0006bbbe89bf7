// Finds the facts that take a system call, a variable or a plugin.

#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <system_error>

#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/topology.h"
#include "core/executor/device_registry.h"
#include "core/session/access.h"
#include "core/tensorweft.h"
#include "tools/weft/doctor/machine.h"

namespace weft::cli::doctor {
namespace {

std::optional<uint64_t> SoftLimit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit = {};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

int CountAllowedCpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
}

uint64_t FreeBytesIn(const char* folder) {
  struct statvfs space = {};
  if (statvfs(folder, &space) != 0) return 0;
  // A tmpfs with no limit has no blocks.
  return space.f_blocks == 0 ? UINT64_MAX : uint64_t{space.f_bavail} * space.f_frsize;
}

std::vector<std::string> IgnoredPluginFolders() {
  const char* path = std::getenv("WEFT_PLUGIN_PATH");
  if (path == nullptr) return {};
  std::vector<std::string> folders = absl::StrSplit(path, ':', absl::SkipEmpty());
  std::erase_if(folders, [](const std::string& folder) {
    std::error_code ignored;
    return folder.starts_with('/') && std::filesystem::is_directory(folder, ignored);
  });
  return folders;
}

bool GpusAreHidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return false;
  const std::string_view list = visible;
  return list.empty() || list == "-1" || list == "NoDevFiles";  // The last is Slurm's.
}

absl::Status ProbeCredentials(Process& process) {
  WEFT_ASSIGN_OR_RETURN(const auto access, internal::Access::Resolve({}, {}));
  process.has_token = !access.token.empty();
  process.has_tls = !access.settings.empty();
  for (const auto& [setting, tls_file] : access.settings) {
    WEFT_RETURN_IF_ERROR(File::Open(tls_file).status());
  }
  return absl::OkStatus();
}

absl::Status ProbeGpu(Gpu& gpu) {
  WEFT_ASSIGN_OR_RETURN(const OpenedDevice opened, OpenDevice(gpu.name));
  Device& device = *opened.device;
  gpu.model = device.info().model;
  gpu.numa_node = device.info().numa_node;
  WEFT_ASSIGN_OR_RETURN(const Device::Usage usage, device.usage());
  gpu.total_bytes = usage.total_bytes;
  gpu.free_bytes = usage.free_bytes;
  WEFT_ASSIGN_OR_RETURN(const StorageRef memory, device.Allocate(kKiB));
  if (const std::optional<Device::Arena> arena = device.FindArena(memory->data())) {
    gpu.exports_dma_buf = UniqueFd(device.ExportDmaBuf(*arena).value_or(-1)).is_open();
  }
  return absl::OkStatus();
}

}  // namespace

const PluginInfo* Process::FindTransport(const std::string& name) const {
  const auto found = std::ranges::find(transports, name, &PluginInfo::name);
  return found == transports.end() ? nullptr : &*found;
}

Process ProbeProcess() {
  Process process = {
      .allowed_cpus = CountAllowedCpus(),
      .usable_cores = UsableCores(),
      .locked_bytes = SoftLimit(RLIMIT_MEMLOCK),
      .descriptors = SoftLimit(RLIMIT_NOFILE),
      .file_bytes = SoftLimit(RLIMIT_FSIZE),
      .free_dev_shm_bytes = FreeBytesIn("/dev/shm"),
      .ignored_plugin_folders = IgnoredPluginFolders(),
      .transports = ListPlugins(),
      .cuda = ListDevicePlugins().front(),
      .gpus_are_hidden = GpusAreHidden(),
  };
  process.credentials = ProbeCredentials(process);
  for (const std::string& name : process.cuda.capabilities) {
    Gpu& gpu = process.gpus.emplace_back(Gpu{.name = name});
    gpu.status = ProbeGpu(gpu);
  }
  return process;
}

}  // namespace weft::cli::doctor
