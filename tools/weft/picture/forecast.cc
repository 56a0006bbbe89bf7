#include "tools/weft/picture/forecast.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/tensorweft.h"

namespace weft::cli {
namespace {

constexpr char kThisMachine[] = "localhost";

std::string HostOf(std::string_view address) {
  const std::string host = absl::AsciiStrToLower(address.substr(0, address.rfind(':')));
  return host.starts_with("127.") || host == "[::1]" ? kThisMachine : host;
}

bool IsSet(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0';
}

bool UsesTls(const Arguments& arguments) {
  return !arguments.credentials.tls_certificate.empty() ||
         arguments.settings.contains("grpc.tls_cert") || IsSet("WEFT_GRPC_TLS_CERT") ||
         (!arguments.cluster.empty() && IsSet("WEFT_TLS_CERT"));
}

// It joins GPUs in a team, and moves no host memory.
bool IsForGpus(const PluginInfo& plugin) {
  return plugin.name == "nccl" || std::ranges::count(plugin.capabilities, "collectives") > 0;
}

// A team needs a GPU for each worker.
bool MayFormTeam(const Arguments& arguments, int gpus) {
  if (arguments.device.empty() || arguments.device == "cpu") return false;
  return !arguments.cluster.empty() || (arguments.device == "cuda" && gpus >= arguments.workers());
}

}  // namespace

TransportForecast::Machine TransportForecast::Machine::This() {
  Machine machine = {.transports = ListPlugins()};
  for (const PluginInfo& kind : ListDevicePlugins()) {
    machine.gpus += static_cast<int>(kind.capabilities.size());
  }
  return machine;
}

absl::StatusOr<TransportForecast> TransportForecast::Make(const Arguments& arguments,
                                                          const Machine& machine) {
  std::vector<const PluginInfo*> named;
  for (const std::string& name : arguments.transports) {
    const auto plugin = std::ranges::find(machine.transports, name, &PluginInfo::name);
    if (plugin == machine.transports.end()) {
      return absl::NotFoundError(absl::StrCat("--transport: there is no transport called \"", name,
                                              "\"; `weft plugins` lists those that are installed"));
    }
    // Workers elsewhere may well have the hardware that this machine lacks.
    if (plugin->availability.ok() || !arguments.cluster.empty()) named.push_back(&*plugin);
  }
  std::vector<const PluginInfo*> unnamed;
  for (const PluginInfo& plugin : machine.transports) {
    const bool allowed = !UsesTls(arguments) || plugin.name == "shm" || plugin.name == "grpc";
    if (plugin.availability.ok() && allowed) unnamed.push_back(&plugin);
  }

  TransportForecast forecast;
  forecast.stages_ = arguments.stages();
  for (const std::string& address : arguments.cluster) forecast.hosts_.push_back(HostOf(address));
  forecast.hosts_.resize(arguments.workers(), kThisMachine);

  const auto& allowed = arguments.transports.empty() ? unnamed : named;
  const auto is_for_gpus = [](const PluginInfo* plugin) { return IsForGpus(*plugin); };
  const auto team = std::ranges::find_if(allowed, is_for_gpus);
  if (team != allowed.end() && MayFormTeam(arguments, machine.gpus)) {
    forecast.for_gpus_ = (*team)->name;
  }
  // Naming only a transport for GPUs leaves the choice for host memory open.
  const bool is_open = !forecast.for_gpus_.empty() && std::ranges::all_of(allowed, is_for_gpus);
  for (const PluginInfo* plugin : is_open ? unnamed : allowed) {
    if (IsForGpus(*plugin) || plugin->name == "inproc") continue;
    forecast.for_host_memory_.push_back(plugin->name);
  }
  return forecast;
}

std::string TransportForecast::ForHostMemory(int from_worker, int to_worker) const {
  for (const std::string& name : for_host_memory_) {
    if (name != "shm" || hosts_[from_worker] == hosts_[to_worker]) return name;
  }
  return "none";
}

std::string TransportForecast::Between(int from, int to) const {
  std::set<std::string> names;
  for (int first = 0; first < std::ssize(hosts_); first += stages_) {
    names.insert(ForHostMemory(first + from, first + to));
  }
  return absl::StrCat(for_gpus_, for_gpus_.empty() ? "" : " + ", absl::StrJoin(names, " or "));
}

}  // namespace weft::cli
