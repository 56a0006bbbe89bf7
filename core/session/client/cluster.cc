#include "core/session/cluster.h"

#include <utility>

#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/executor/device_registry.h"
#include "core/session/access.h"
#include "core/session/client/remote_value.h"
#include "core/session/server/start_worker.h"
#include "core/transport/registry.h"

namespace weft {
namespace {

using internal::ClusterState;

absl::Status Check(int64_t workers, const ClusterOptions& options) {
  if (workers < 1) return InvalidArgument("a cluster needs at least one worker");
  if (options.threads < 0) return InvalidArgument("the number of threads cannot be negative");
  if (options.max_steps_in_flight < 1 || options.window < 1) {
    return InvalidArgument("max_steps_in_flight and window must be at least 1");
  }
  if (options.connect_timeout <= absl::ZeroDuration() ||
      options.peer_timeout <= absl::ZeroDuration()) {
    return InvalidArgument("connect_timeout and peer_timeout must be positive");
  }
  return DeviceName::Parse(options.device).status();
}

int ThreadsForEach(int workers, const ClusterOptions& options) {
  return options.threads > 0 ? options.threads : DefaultThreadCount(workers);
}

WorkerStats FromReport(const protocol::WorkerReport& report, std::string address, int workers) {
  WorkerStats stats{
      .address = std::move(address),
      .pid = report.pid(),
      .compute_threads = report.compute_threads(),
      .threads = report.threads(),
      .descriptors = report.descriptors(),
      .rss_bytes = report.rss_bytes(),
      .peak_rss_bytes = report.peak_rss_bytes(),
      .bytes_in_use = report.bytes_in_use(),
      .fresh_blocks = report.fresh_blocks(),
      .steps_finished = report.steps_finished(),
      .resident_buffers = report.resident_buffers(),
      .weight_bytes_streamed = report.weight_bytes_streamed(),
      .device = report.device().empty() ? "cpu" : report.device(),
      .device_bytes_in_use = report.device_bytes_in_use(),
      .peak_bytes_in_use = report.peak_bytes_in_use(),
      .contexts = report.contexts(),
  };
  for (const protocol::WorkerReport::Peer& peer : report.peers()) {
    stats.peers.push_back({
        .peer = peer.rank() == workers ? PeerStats::kClient : peer.rank(),
        .transport = peer.transport(),
        .rejected = {peer.rejected().begin(), peer.rejected().end()},
        .bytes_sent = peer.bytes_sent(),
        .bytes_copied = peer.bytes_copied(),
        .bytes_adopted = peer.bytes_adopted(),
        .pins = peer.pins(),
    });
  }
  return stats;
}

}  // namespace

absl::StatusOr<Cluster> Cluster::InProcess(int workers, ClusterOptions options) {
  WEFT_RETURN_IF_ERROR(Check(workers, options));
  const comm::HostOptions host{.registry = TransportRegistry::Default(), .bootstrap = "inproc"};
  const WorkerOptions each{
      .listen = "thread",
      .memory_limit = options.memory_limit,
      .threads = ThreadsForEach(workers, options),
      .settings = options.settings,
      .kernels = options.kernels,
      .team = options.team,
      .device = options.device,
  };
  ClusterState::Workers started;
  for (int i = 0; i < workers; ++i) {
    WEFT_ASSIGN_OR_RETURN(started.threads.emplace_back(),
                          internal::StartWorker(each, host, /*turn=*/i));
  }
  WEFT_ASSIGN_OR_RETURN(auto state,
                        ClusterState::Create(std::move(options), host, std::move(started)));
  return Cluster(std::move(state));
}

absl::StatusOr<Cluster> Cluster::Local(int workers, ClusterOptions options) {
  WEFT_RETURN_IF_ERROR(Check(workers, options));
  WEFT_RETURN_IF_ERROR(internal::AddTlsFiles(options.credentials, options.settings));
  ClusterState::Workers started;
  WEFT_ASSIGN_OR_RETURN(started.processes, internal::LocalWorkers::Start({
                                               .count = workers,
                                               .command = options.worker_command,
                                               .threads = ThreadsForEach(workers, options),
                                               .memory_limit = options.memory_limit,
                                               .settings = options.settings,
                                               .timeout = options.connect_timeout,
                                               .device = options.device,
                                           }));
  WEFT_ASSIGN_OR_RETURN(auto state,
                        ClusterState::Create(std::move(options), {}, std::move(started)));
  return Cluster(std::move(state));
}

absl::StatusOr<Cluster> Cluster::Connect(std::vector<std::string> addresses,
                                         ClusterOptions options) {
  WEFT_RETURN_IF_ERROR(Check(std::ssize(addresses), options));
  WEFT_ASSIGN_OR_RETURN(auto state, ClusterState::Create(std::move(options), {},
                                                         {.addresses = std::move(addresses)}));
  return Cluster(std::move(state));
}

int Cluster::size() const { return state_->size(); }

absl::StatusOr<Buffer> Cluster::TransferToServer(Tensor tensor, int worker) const {
  if (!tensor) return InvalidArgument("a null tensor cannot be sent to a worker");
  if (worker < 0 || worker >= size()) {
    return InvalidArgument("there is no worker ", worker, " in a cluster of ", size());
  }
  WEFT_ASSIGN_OR_RETURN(auto epoch, state_->LiveEpoch());
  // Counted as a step, which bounds how many a caller can queue.
  WEFT_ASSIGN_OR_RETURN(auto operation,
                        epoch->Begin({.description = "a transfer to a worker", .is_step = true}));
  const uint64_t name = epoch->NewName();
  protocol::Request request;
  request.mutable_store()->set_buffer(name);
  operation.Request(worker, std::move(request));
  operation.Send(worker, /*key=*/0, std::move(tensor));
  const Future<internal::Replies> result = operation.Seal();
  return Buffer(internal::MakeForkSafe<internal::RemoteValue>(
      internal::RemoteValue::Producer{state_, epoch, result, internal::StatusOf(result, *epoch)},
      worker, name));
}

absl::StatusOr<std::vector<WorkerStats>> Cluster::Stats() const {
  WEFT_ASSIGN_OR_RETURN(const auto epoch, state_->LiveEpoch());
  WEFT_ASSIGN_OR_RETURN(const auto reports, state_->AskForReports(*epoch));
  std::vector<WorkerStats> stats;
  for (std::string& address : state_->addresses()) {
    stats.push_back(FromReport(reports[stats.size()], std::move(address), size()));
  }
  return stats;
}

void Cluster::Close() const { state_->Close(); }

}  // namespace weft
