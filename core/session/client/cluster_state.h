#ifndef CORE_SESSION_CLIENT_CLUSTER_STATE_H_
#define CORE_SESSION_CLIENT_CLUSTER_STATE_H_

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/base/fork.h"
#include "core/base/timer.h"
#include "core/comm/host.h"
#include "core/session/client/epoch.h"
#include "core/session/cluster.h"
#include "core/session/local/local_workers.h"
#include "core/session/worker.h"
#include "core/tensor/memory_pool.h"

namespace weft::internal {

// What a Cluster's handles, Sessions and Buffers share. Thread-safe.
class ClusterState {
 public:
  // At most one kind is set: workers that this process started as threads or as processes, or the
  // addresses of ones that it did not start.
  struct Workers {
    std::vector<std::unique_ptr<Worker>> threads;
    std::unique_ptr<LocalWorkers> processes;
    std::vector<std::string> addresses;
  };

  // Connects to the workers.
  static absl::StatusOr<std::shared_ptr<ClusterState>> Create(
      ClusterOptions options, comm::HostOptions host, Workers workers,
      size_t inline_bytes = comm::GroupOptions().inline_bytes);
  // For the simulation, whose Hosts have transports of its own.
  static Cluster Handle(std::shared_ptr<ClusterState> state) { return Cluster(std::move(state)); }
  static const std::shared_ptr<ClusterState>& Of(const Cluster& cluster) { return cluster.state_; }
  ~ClusterState();

  const ClusterOptions& options() const { return options_; }
  const Origin& origin() const { return origin_; }
  int size() const { return size_; }
  std::vector<std::string> addresses() const;
  // For fetched tensors.
  const std::shared_ptr<MemoryPool>& memory() const { return memory_; }

  // The current epoch, or a new one if a member has been lost. Fails while a worker drains.
  absl::StatusOr<std::shared_ptr<Epoch>> LiveEpoch();
  // The latest, which may have ended. Null once closed.
  std::shared_ptr<Epoch> epoch() const;

  // Lets the workers that this process started open files under `folder`.
  absl::Status AllowModelRoot(const std::string& folder);

  // Each worker's report, in order, with the edges of `program` if that is not 0.
  absl::StatusOr<std::vector<protocol::WorkerReport>> AskForReports(
      Epoch& epoch, uint64_t program = 0, absl::Duration timeout = absl::InfiniteDuration()) const;

  void Close();

 private:
  ClusterState(ClusterOptions options, std::shared_ptr<comm::Host> host, Workers workers,
               size_t inline_bytes);

  const Origin origin_;
  const ClusterOptions options_;
  const size_t inline_bytes_;
  const std::shared_ptr<MemoryPool> memory_ = std::make_shared<MemoryPool>();
  Timer timer_;

  // Lets one thread at a time connect or close, which take a while. No callback takes it.
  std::mutex lifecycle_mutex_;
  Workers workers_;

  // Changing these needs both locks, and reading them either.
  mutable std::mutex mutex_;
  std::shared_ptr<comm::Host> host_;  // Null once closed.
  std::shared_ptr<Epoch> epoch_;
  std::vector<std::string> addresses_;

  const int size_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_CLUSTER_STATE_H_
