#include "tools/weft/cluster.h"

#include <unistd.h>

#include <climits>
#include <string>
#include <utility>
#include <vector>

namespace weft::cli {
namespace {

// Local workers are this very program, and not some other `weft` on PATH.
std::vector<std::string> WorkerCommand() {
  std::string program(PATH_MAX, '\0');
  const ssize_t size = readlink("/proc/self/exe", program.data(), program.size());
  if (size <= 0) return {};
  return {program.substr(0, size), "worker"};
}

}  // namespace

absl::StatusOr<Cluster> OpenCluster(const Arguments& arguments) {
  ClusterOptions options;
  options.transports = arguments.transports;
  options.settings = arguments.settings;
  options.threads = arguments.threads;
  options.memory_limit = arguments.memory_limit;
  options.device = arguments.device;
  options.credentials = arguments.credentials;
  options.connect_timeout = arguments.timeout.value_or(options.connect_timeout);
  if (!arguments.cluster.empty()) return Cluster::Connect(arguments.cluster, std::move(options));
  if (arguments.local == 0) return Cluster::InProcess(1, std::move(options));
  options.worker_command = WorkerCommand();
  return Cluster::Local(arguments.local, std::move(options));
}

}  // namespace weft::cli
