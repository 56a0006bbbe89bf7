#ifndef CORE_SESSION_SESSION_H_
#define CORE_SESSION_SESSION_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/cancellation.h"
#include "core/graph/plan.h"
#include "core/session/buffer.h"
#include "core/session/cluster.h"
#include "core/session/group.h"
#include "core/session/model.h"

namespace weft {
namespace internal {
class Lockstep;
class SessionDelegate;
}  // namespace internal

// A value for each of the model's inputs, by name. A Tensor must not change until its step ends.
using Feeds = std::map<std::string, std::variant<Tensor, Buffer>>;

struct SessionOptions {
  PlanOptions plan;
  // Copies of the model, which share the requests. Replica r has the workers from r * stages on.
  int replicas = 1;
  // Whether to fold constants and fuse nodes.
  bool optimize = true;
  // How long the workers may take over each phase of loading: answering, finding weights,
  // compiling.
  absl::Duration load_timeout = absl::InfiniteDuration();
  // "cpu", or the GPU that every worker must have: "cuda" or "cuda:N". Empty: each worker uses its
  // GPU, if it has one.
  std::string device;
  // The ranks of the model's collective nodes, for a session with no Cluster. Each step counts as
  // one collective in the Group's order. If it fails here, it fails on the ranks that wait for it.
  std::optional<Group> group;
};

struct RunOptions {
  // Cancelling it ends the step on every worker. One Cancellation may serve many steps.
  std::optional<Cancellation> cancellation;
  // The step fails if it has not ended by then. The error says what each worker is doing, and
  // comes up to a second later if one does not answer.
  absl::Duration timeout = absl::InfiniteDuration();
};

// What a session has sent along one edge of its plan, in one replica.
struct EdgeStats {
  std::string value;
  int from = 0;  // Workers.
  int to = 0;
  std::string transport;
  uint64_t tensors = 0;
  uint64_t bytes = 0;  // Of all those tensors.
};

// A model that is loaded on a cluster's workers. A cheap handle, and thread-safe. The workers
// unload it when the last handle has gone and its steps have ended.
class Session {
 public:
  static absl::StatusOr<Session> Create(const Model& model, const Cluster& cluster,
                                        const SessionOptions& options = {});
  // Runs the model in this process.
  static absl::StatusOr<Session> Create(const Model& model);
  static absl::StatusOr<Session> Create(const Model& model, const SessionOptions& options);

  const Model& model() const;
  const Plan& plan() const;
  // Its workers, which are its own if it was made without any.
  Cluster cluster() const;

  // Starts a step, and returns a Buffer for each of the model's outputs, in order. It waits only if
  // the cluster has its most steps in flight. Steps overlap, so the stages work as a pipeline.
  absl::StatusOr<std::vector<Buffer>> RunAsync(const Feeds& feeds,
                                               const RunOptions& options = {}) const;

  // Runs a step, and fetches its outputs.
  absl::StatusOr<std::vector<Tensor>> Run(const Feeds& feeds, const RunOptions& options = {}) const;

  // Asks the workers.
  absl::StatusOr<std::vector<EdgeStats>> edge_stats() const;

 private:
  friend class internal::Lockstep;
  friend class internal::SessionDelegate;
  struct State;
  explicit Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace weft

#endif  // CORE_SESSION_SESSION_H_
