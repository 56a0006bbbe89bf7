#ifndef CORE_SESSION_CLIENT_LOAD_H_
#define CORE_SESSION_CLIENT_LOAD_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "core/graph/planner.h"
#include "core/session/client/cluster_state.h"

namespace weft::internal {

enum class Replication : uint8_t {
  kIndependent,  // Each replica loads its own weights, and runs steps of its own.
  kLockstep,     // The first broadcasts its weights, and collective nodes run across them all.
};

// Loads a model's stages on every worker: worker w gets stage w % the number of stages. Weights
// that a worker cannot open, or has only a different copy of, stream from here. Whatever the
// result, the caller must unload the program in the end.
class ModelLoader {
 public:
  struct Options {
    uint64_t program = 0;
    Replication replication = Replication::kIndependent;
    std::vector<int>
        devices;  // The workers that are to use their GPUs: all that have one, or none.
    bool optimize = true;
    absl::Duration timeout = absl::InfiniteDuration();  // For each phase.
  };

  // The references must outlive this.
  ModelLoader(ClusterState& cluster, Epoch& epoch, const PartitionedGraph& parts, Options options)
      : cluster_(cluster), epoch_(epoch), parts_(parts), options_(std::move(options)) {}

  // Has each worker find its weights, and room for them. In lockstep, they vote on that.
  absl::StatusOr<Replies> Prepare() const;

  // Returns the plan, with what the first replica has placed on its GPUs.
  absl::StatusOr<Plan> Compile(const Replies& prepared) const;

 private:
  int stage_count() const { return static_cast<int>(parts_.stages.size()); }
  bool in_lockstep() const { return options_.replication == Replication::kLockstep; }
  // Whether the worker gets its weights from another.
  bool is_follower(int worker) const { return in_lockstep() && worker >= stage_count(); }

  absl::StatusOr<Epoch::Operation> Begin() const;
  absl::StatusOr<Replies> SendStages() const;
  absl::Status Vote() const;
  absl::Status FormDeviceTeam() const;

  ClusterState& cluster_;
  Epoch& epoch_;
  const PartitionedGraph& parts_;
  const Options options_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_LOAD_H_
