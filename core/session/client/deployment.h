#ifndef CORE_SESSION_CLIENT_DEPLOYMENT_H_
#define CORE_SESSION_CLIENT_DEPLOYMENT_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/graph/planner.h"
#include "core/session/client/load.h"
#include "core/session/session.h"

namespace weft::internal {

// Stage graphs that are loaded on every replica. The workers unload them once this has gone and
// their steps have ended.
struct LoadedProgram {
  // The names of a stage's inputs and outputs, in its own order.
  struct Signature {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    bool is_empty = false;  // Running it would do nothing.
    Products products;
  };

  explicit LoadedProgram(std::shared_ptr<Epoch> live)
      : epoch(std::move(live)), name(epoch->NewName()) {}
  ~LoadedProgram();
  LoadedProgram(const LoadedProgram&) = delete;
  LoadedProgram& operator=(const LoadedProgram&) = delete;

  const std::shared_ptr<Epoch> epoch;
  const uint64_t name;
  Plan plan;
  std::vector<Signature> stages;
  std::map<std::string, std::string> caches;  // As in PartitionedGraph.
};
using ProgramPtr = std::shared_ptr<const LoadedProgram>;

// A cluster's workers, arranged as replicas of a pipeline, on which any number of programs may be
// loaded. It fails for good when a worker is lost. Thread-safe.
class Deployment {
 public:
  // Asks the workers about their devices and memory.
  static absl::StatusOr<std::shared_ptr<Deployment>> Create(const Cluster& cluster,
                                                            const SessionOptions& options,
                                                            Replication replication);

  const std::shared_ptr<ClusterState>& cluster() const { return cluster_; }
  const std::shared_ptr<Epoch>& epoch() const { return epoch_; }
  const SessionOptions& options() const { return options_; }
  Replication replication() const { return replication_; }
  int replicas() const { return options_.replicas; }
  int stages() const { return cluster_->size() / replicas(); }
  int WorkerOf(int replica, int stage) const { return (replica * stages()) + stage; }
  bool UsesDevice(int worker) const;

  // Cuts a graph into stages that fit the workers' memory.
  absl::StatusOr<PartitionedGraph> Partition(const Graph& graph, const KernelCatalog& kernels,
                                             bool within_limits = true) const;

  // `parts` has a graph for each stage; its plan may be empty. Collectives, which need lockstep,
  // run among a stage's replicas. Unless `optimize` is false, the options say whether to optimise.
  //
  // An error in `unless` stops the load after the workers have had their chance to object.
  absl::StatusOr<ProgramPtr> Load(PartitionedGraph parts, bool optimize = true,
                                  const absl::Status& unless = absl::OkStatus());

  // Gives a worker's hosted service a request that has no reply.
  void Tell(int worker, std::string_view service, std::string request) const;

 private:
  Deployment() = default;

  std::shared_ptr<ClusterState> cluster_;
  std::shared_ptr<Epoch> epoch_;
  SessionOptions options_;
  Replication replication_ = Replication::kIndependent;
  std::vector<int> devices_;             // The workers that use their GPUs.
  std::vector<uint64_t> memory_limits_;  // By stage.
  // No two collectives share a number, so that one Dispatch may run several programs that have
  // them.
  std::atomic<int64_t> collectives_ = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_DEPLOYMENT_H_
