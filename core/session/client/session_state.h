#ifndef CORE_SESSION_CLIENT_SESSION_STATE_H_
#define CORE_SESSION_CLIENT_SESSION_STATE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/session/client/load.h"
#include "core/session/client/remote_value.h"
#include "core/session/session.h"

namespace weft {
namespace internal {
class GroupSteps;
class ReplicaBalancer;
}  // namespace internal

// What a Session's handles share. Thread-safe.
struct Session::State {
  // The names of a stage's inputs and outputs, in its own order.
  struct Signature {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
  };

  // `group` is null unless the cluster's kernels run collectives on one.
  static absl::StatusOr<std::shared_ptr<State>> Load(const Model& model, const Cluster& cluster,
                                                     const SessionOptions& options,
                                                     internal::Replication replication,
                                                     std::shared_ptr<internal::GroupSteps> group);

  State(Model loaded, std::shared_ptr<internal::ClusterState> workers,
        std::shared_ptr<internal::Epoch> live, int replicas);
  ~State();

  // Starts one step. In lockstep, replica r runs feeds[r], and the outputs of each follow those of
  // the one before. Otherwise there is one set of feeds, for any replica.
  absl::StatusOr<std::vector<Buffer>> Start(std::span<const Feeds> feeds,
                                            const RunOptions& options);

  absl::StatusOr<std::vector<Tensor>> Fetch(const std::vector<Buffer>& buffers,
                                            const RunOptions& options) const;

  const Model model;
  const std::shared_ptr<internal::ClusterState> cluster;
  const std::shared_ptr<internal::Epoch> epoch;
  const uint64_t program;
  const std::shared_ptr<internal::ReplicaBalancer> balancer;
  std::atomic<uint64_t> steps_started = 0;
  // Constant once the session is made.
  Plan plan;
  std::vector<Signature> stages;
  internal::Replication replication = internal::Replication::kIndependent;
  std::shared_ptr<internal::GroupSteps> group;
  bool has_collectives = false;

 private:
  struct Location {
    int worker;
    uint64_t buffer;
  };

  static const internal::RemoteValue* RemoteOf(const Feeds::mapped_type& feed);
  int stage_count() const { return static_cast<int>(stages.size()); }
  absl::Status CheckFeeds(const Feeds& feeds) const;
  std::optional<int> ReplicaHolding(const Feeds& feeds) const;
  absl::StatusOr<internal::Epoch::Operation> Begin(std::span<const Feeds> feeds,
                                                   const RunOptions& options);
  protocol::Run::Feed Route(internal::Epoch::Operation& step, const Feeds::mapped_type& value,
                            int worker, uint64_t key) const;
  std::map<std::string_view, Location> Dispatch(internal::Epoch::Operation& step,
                                                const Feeds& feeds, int replica) const;
};

}  // namespace weft

#endif  // CORE_SESSION_CLIENT_SESSION_STATE_H_
