#ifndef CORE_SIMULATION_WORKLOADS_CLUSTER_WORKLOAD_H_
#define CORE_SIMULATION_WORKLOADS_CLUSTER_WORKLOAD_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/session/session.h"
#include "core/session/worker.h"
#include "core/simulation/workloads/workload.h"
#include "core/tensor/memory_pool.h"

namespace weft::simulation {

// Work for a client, on workers that have a node each. It keeps one Cluster while the client lives.
class ClusterWorkload : public Workload {
 public:
  void Play(Dice dice) final;
  void Reset() final;
  void Finish() final { Drop(); }
  std::string Leftovers() final;

 protected:
  explicit ClusterWorkload(Trial& trial);

  virtual void PlayOn(const Cluster& cluster, Dice dice) = 0;
  // Lets go of every Session and Buffer.
  virtual void Drop() = 0;

  int workers() const { return trial_.scenario().nodes - 1; }
  // A number of replicas that the workers can share.
  int RollReplicas(Dice& dice) const;

  Trial& trial_;

 private:
  void Connect();

  std::vector<std::unique_ptr<Worker>> workers_;  // With the spares, and the dead.
  std::vector<std::string> addresses_;
  Machine* client_ = nullptr;
  std::shared_ptr<MemoryPool> fetched_;
  std::optional<Cluster> cluster_;
};

// Mostly none; otherwise a cancellation for the caller to fire, or a timeout that may be too short.
RunOptions RollRunOptions(Dice& dice);
Stopped MayStop(const RunOptions& options);

}  // namespace weft::simulation

#endif  // CORE_SIMULATION_WORKLOADS_CLUSTER_WORKLOAD_H_
