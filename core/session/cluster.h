#ifndef CORE_SESSION_CLUSTER_H_
#define CORE_SESSION_CLUSTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/parallel_for.h"
#include "core/executor/kernel_registry.h"
#include "core/session/buffer.h"
#include "core/session/credentials.h"

namespace weft {
namespace internal {
class ClusterState;
class Deployment;
}  // namespace internal

struct ClusterOptions {
  // The transports that may carry tensors, in order of preference. Empty: the best that connects.
  std::vector<std::string> transports;
  // Transports' settings, as "shm.ring_bytes", for this process and the workers that it starts.
  std::map<std::string, std::string> settings;

  // Compute threads for each worker that this process starts. 0: an equal share of the cores.
  int threads = 0;
  // Bytes for each worker. Plans keep to it, and so do the workers that this process starts. 0:
  // none.
  uint64_t memory_limit = 0;

  absl::Duration connect_timeout = absl::Seconds(10);
  // A worker that sends no heartbeat for this long is lost.
  absl::Duration peer_timeout = absl::Seconds(5);
  // Beyond this many unfinished steps, RunAsync waits for one to end.
  int max_steps_in_flight = 64;
  // Tensors that one member may have on offer to another.
  int window = 256;

  // For InProcess: the workers' kernels. Null: the built-in ones.
  std::shared_ptr<const KernelRegistry> kernels;
  // For InProcess: see WorkerOptions::team.
  std::shared_ptr<ThreadTeam> team;
  // For Local: the program and arguments that start a worker. It must call ServeWorker. Empty: the
  // `weft` command.
  std::vector<std::string> worker_command;
  // For InProcess and Local: see WorkerOptions::device. With "cuda", they take the GPUs in turn.
  std::string device;

  // For Connect. Local makes its own token, and uses only TLS files that are named here.
  Credentials credentials;
};

// What one worker has received from, and sent to, another member of the cluster.
struct PeerStats {
  static constexpr int kClient = -1;

  int peer = kClient;  // A worker's index, or kClient.
  std::string transport;
  std::vector<std::string> rejected;  // "NAME: reason" for each better transport that was not used.
  uint64_t bytes_sent = 0;
  uint64_t bytes_copied = 0;   // Received by a copy.
  uint64_t bytes_adopted = 0;  // Received with no copy.
  uint64_t pins = 0;           // Tensors that the peer has yet to release.
};

struct WorkerStats {
  std::string address;
  int pid = 0;
  int compute_threads = 0;
  // Of the whole process.
  int threads = 0;
  int descriptors = 0;
  uint64_t rss_bytes = 0;
  uint64_t peak_rss_bytes = 0;
  // Of the worker, for all its clients.
  uint64_t bytes_in_use = 0;  // What counts against the memory limit.
  uint64_t fresh_blocks = 0;  // Allocations that the pool could not serve from its cache.
  // For this cluster alone.
  uint64_t steps_finished = 0;
  uint64_t resident_buffers = 0;
  uint64_t weight_bytes_streamed = 0;
  std::vector<PeerStats> peers;
  // Of the worker, for all its clients.
  std::string device = "cpu";  // Or its GPU, as "cuda:0".
  uint64_t device_bytes_in_use = 0;
  uint64_t peak_bytes_in_use = 0;  // Since a model was last unloaded, or a client left.
  uint64_t contexts = 0;           // Autograd contexts that it still holds.
};

// A set of workers, and this process's connection to them.
//
// A cheap handle, and thread-safe. It closes when the last handle, Session and Buffer have gone. If
// a worker is lost, its Sessions and Buffers fail for good, and the next Session connects afresh.
class Cluster {
 public:
  // Workers that are threads of this process.
  static absl::StatusOr<Cluster> InProcess(int workers = 1, ClusterOptions options = {});
  // Worker processes on this machine, which never outlive this one.
  static absl::StatusOr<Cluster> Local(int workers, ClusterOptions options = {});
  // Workers that already listen at these "HOST:PORT" addresses.
  static absl::StatusOr<Cluster> Connect(std::vector<std::string> addresses,
                                         ClusterOptions options = {});

  int size() const;

  // Starts copying `tensor` to a worker. It must not change until the Buffer is ready.
  absl::StatusOr<Buffer> TransferToServer(Tensor tensor, int worker = 0) const;

  // Asks every worker.
  absl::StatusOr<std::vector<WorkerStats>> Stats() const;

  // Fails all work in flight, disconnects, and stops the workers that this process started. Tensors
  // that were fetched stay valid. Do not call it from a Future's callback.
  void Close() const;

 private:
  friend class Session;
  friend class internal::ClusterState;
  friend class internal::Deployment;
  explicit Cluster(std::shared_ptr<internal::ClusterState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::ClusterState> state_;
};

}  // namespace weft

#endif  // CORE_SESSION_CLUSTER_H_
