#include "tools/weft/job/rank_worker.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "core/base/topology.h"
#include "core/executor/device_registry.h"
#include "core/session/launcher/machine.h"

namespace weft::cli {
namespace {

// "cuda:1" for "cuda" and a turn of 3, if two GPUs are visible. If none is, the worker says why.
absl::StatusOr<std::string> DeviceInTurn(const std::string& device, int turn) {
  WEFT_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(device));
  if (name.is_cpu() || name.index) return device;
  const absl::StatusOr<const DevicePlugin*> plugin = LoadDevicePlugin(name.kind);
  const int count = plugin.ok() ? (*plugin)->Count().value_or(0) : 0;
  return count > 0 ? absl::StrCat(name.kind, ":", turn % count) : device;
}

// Only a rank that has the model may read beside it. The weights of the others stream from rank 0.
absl::Status AllowFoldersOf(const std::string& model, Worker& worker) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(model, error);
  if (error || !std::filesystem::is_regular_file(target, error)) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(worker.AllowModelRoot(target.parent_path()));
  return worker.AllowModelRoot(std::filesystem::absolute(model, error).parent_path());
}

}  // namespace

absl::StatusOr<RankWorker> RankWorker::Start(const Arguments& arguments,
                                             const internal::Placement& place,
                                             const Neighbours& neighbours) {
  WEFT_ASSIGN_OR_RETURN(const internal::OwnHost own,
                        internal::FindOwnHost(place, GroupOptions().connect_timeout));
  WorkerOptions options;
  options.listen = own.listen + ":0";
  options.insecure = arguments.insecure;
  options.credentials = arguments.credentials;
  options.settings = arguments.settings;
  options.memory_limit = arguments.memory_limit;
  options.threads =
      arguments.threads > 0 ? arguments.threads : DefaultThreadCount(neighbours.on_own_cpus);
  WEFT_ASSIGN_OR_RETURN(
      options.device, DeviceInTurn(arguments.device, place.local_rank.value_or(neighbours.before)));
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Worker> worker, Worker::Start(std::move(options)));
  WEFT_RETURN_IF_ERROR(AllowFoldersOf(arguments.model, *worker));
  std::string address = own.AddressOf(worker->address());
  return RankWorker{std::move(worker), std::move(address)};
}

}  // namespace weft::cli
