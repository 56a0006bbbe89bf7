// Takes a model and a cluster to a Session: plans, and loads.

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/executor/evaluate.h"
#include "core/graph/collective_ops.h"
#include "core/session/client/group_steps.h"
#include "core/session/client/session_state.h"
#include "core/session/collective_kernels.h"

namespace weft {

using internal::Replication;

absl::StatusOr<std::shared_ptr<Session::State>> Session::State::Load(
    const Model& model, const Cluster& cluster, const SessionOptions& options,
    Replication replication, std::shared_ptr<internal::GroupSteps> group) {
  if (options.group && group == nullptr) {
    return InvalidArgument("a session with a Group runs in this process, so it takes no Cluster");
  }
  const bool in_lockstep = replication == Replication::kLockstep;
  const Graph& graph = model.graph();
  const auto collective = std::ranges::find_if(graph.nodes, IsCollective);
  if (collective != graph.nodes.end() && !in_lockstep && group == nullptr) {
    return InvalidArgument(collective->Describe(),
                           " is a collective, but has no ranks to run among; give the session a "
                           "Group, or run the model with a ParallelExecutor");
  }

  WEFT_ASSIGN_OR_RETURN(const auto deployment,
                        internal::Deployment::Create(cluster, options, replication));
  const KernelCatalog kernels = CatalogOf(*model.kernels());
  absl::StatusOr<PartitionedGraph> parts = deployment->Partition(graph, kernels);
  const absl::Status fit = parts.status();
  // The vote can say which device is short, and by how much, so it gets the first word.
  if (in_lockstep && absl::IsResourceExhausted(fit)) {
    parts = deployment->Partition(graph, kernels, /*within_limits=*/false);
  }
  if (!parts.ok()) return parts.status();
  internal::NumberCollectives(graph, parts->stages);

  auto state = internal::MakeForkSafe<State>(model, deployment);
  state->has_collectives = collective != graph.nodes.end();
  if (group != nullptr) group->Attach(deployment->epoch());
  if (state->has_collectives) state->group = std::move(group);
  WEFT_ASSIGN_OR_RETURN(state->program,
                        deployment->Load(*std::move(parts), /*optimize=*/true, /*unless=*/fit));
  return state;
}

Session internal::SessionDelegate::MakeSession(const Model& model,
                                               std::shared_ptr<Deployment> deployment,
                                               ProgramPtr program,
                                               std::shared_ptr<SessionDelegate> delegate) {
  auto state = MakeForkSafe<Session::State>(model, std::move(deployment));
  state->program = std::move(program);
  state->delegate = std::move(delegate);
  return Session(std::move(state));
}

internal::SessionDelegate* internal::SessionDelegate::Of(const Session& session) {
  return session.state_->delegate.get();
}

absl::StatusOr<Session> Session::Create(const Model& model, const Cluster& cluster,
                                        const SessionOptions& options) {
  WEFT_ASSIGN_OR_RETURN(auto state,
                        State::Load(model, cluster, options, Replication::kIndependent, nullptr));
  return Session(std::move(state));
}

absl::StatusOr<Session> Session::Create(const Model& model) {
  return Create(model, SessionOptions());
}

absl::StatusOr<Session> Session::Create(const Model& model, const SessionOptions& options) {
  ClusterOptions own{.kernels = model.kernels(), .device = options.device};
  std::shared_ptr<internal::GroupSteps> group;
  if (options.group) {
    WEFT_RETURN_IF_ERROR(internal::GroupState::Of(*options.group)->origin().Check());
    group = std::make_shared<internal::GroupSteps>(*options.group);
    auto kernels = std::make_shared<KernelRegistry>(*own.kernels);
    group->RegisterKernels(*kernels);
    own.kernels = std::move(kernels);
  }
  WEFT_ASSIGN_OR_RETURN(const Cluster cluster, Cluster::InProcess(1, std::move(own)));
  WEFT_ASSIGN_OR_RETURN(auto state, State::Load(model, cluster, options, Replication::kIndependent,
                                                std::move(group)));
  return Session(std::move(state));
}

}  // namespace weft
