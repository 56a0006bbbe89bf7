#ifndef CORE_SESSION_CLIENT_SESSION_STATE_H_
#define CORE_SESSION_CLIENT_SESSION_STATE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/session/client/dispatch.h"
#include "core/session/client/session_delegate.h"
#include "core/session/session.h"

namespace weft {
namespace internal {
class GroupSteps;
class ReplicaBalancer;
}  // namespace internal

// What a Session's handles share. Thread-safe.
struct Session::State {
  // `group` is null unless the cluster's kernels run collectives on one.
  static absl::StatusOr<std::shared_ptr<State>> Load(const Model& model, const Cluster& cluster,
                                                     const SessionOptions& options,
                                                     internal::Replication replication,
                                                     std::shared_ptr<internal::GroupSteps> group);

  State(Model loaded, std::shared_ptr<internal::Deployment> workers);

  // Starts one step. In lockstep, replica r runs feeds[r], and the outputs of each follow those of
  // the one before. Otherwise there is one set of feeds, for any replica.
  absl::StatusOr<std::vector<Buffer>> Start(std::span<const Feeds> feeds,
                                            const RunOptions& options);

  absl::StatusOr<std::vector<Tensor>> Fetch(const std::vector<Buffer>& buffers,
                                            const RunOptions& options) const;

  const Model model;
  const std::shared_ptr<internal::Deployment> deployment;
  const std::shared_ptr<internal::ReplicaBalancer> balancer;
  std::atomic<uint64_t> steps_started = 0;
  // Constant once the session is made.
  internal::ProgramPtr program;
  std::shared_ptr<internal::SessionDelegate> delegate;  // May be null.
  std::shared_ptr<internal::GroupSteps> group;
  bool has_collectives = false;

 private:
  absl::Status CheckFeeds(const Feeds& feeds) const;
  absl::StatusOr<internal::Dispatch> Begin(std::span<const Feeds> feeds, const RunOptions& options);
  absl::StatusOr<internal::NamedBuffers> Run(internal::Dispatch& step, int replica,
                                             const Feeds& feeds) const;
};

}  // namespace weft

#endif  // CORE_SESSION_CLIENT_SESSION_STATE_H_
