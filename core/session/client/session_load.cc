// Takes a model and a cluster to a Session: checks the devices, plans, and loads.

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/executor/device_registry.h"
#include "core/executor/evaluate.h"
#include "core/graph/collective_ops.h"
#include "core/graph/planner.h"
#include "core/session/client/group_steps.h"
#include "core/session/client/session_state.h"
#include "core/session/collective_kernels.h"

namespace weft {
namespace {

using internal::Replication;
using Reports = std::vector<protocol::WorkerReport>;

// The memory that each stage can count on, whichever replica it is in. 0 is no limit.
std::vector<uint64_t> LimitsByStage(const Reports& workers, int stages, uint64_t cluster_limit) {
  std::vector<uint64_t> limits(stages, cluster_limit);
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    uint64_t& limit = limits[worker % stages];
    const uint64_t own = workers[worker].memory_limit();
    if (own != 0 && (limit == 0 || own < limit)) limit = own;
  }
  return limits;
}

// The workers that are to use their GPUs.
absl::StatusOr<std::vector<int>> ChooseDevices(const std::string& wanted, const Reports& workers,
                                               const comm::Group& group) {
  WEFT_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(wanted));
  std::vector<int> chosen;
  if (!wanted.empty() && name.is_cpu()) return chosen;
  for (int worker = 0; worker < std::ssize(workers); ++worker) {
    const std::string& own = workers[worker].device();
    if (!own.empty()) chosen.push_back(worker);
    if (wanted.empty() || (name.index ? own == absl::StrCat(name.kind, ":", *name.index)
                                      : own.starts_with(name.kind + ":"))) {
      continue;
    }
    return InvalidArgument("the session is to run on ", wanted, ", but ", group.Describe(worker),
                           " has ", own.empty() ? "no GPU" : own,
                           "; give the device to the cluster, or to `weft worker --device`");
  }
  return chosen;
}

void LogUsage(const Reports& workers, const comm::Group& group) {
  for (int worker = 0; worker < std::ssize(workers); ++worker) {
    const protocol::WorkerReport& report = workers[worker];
    std::string usage =
        absl::StrCat("cpu has ", FormatBytes(report.bytes_in_use()), " in use, of ",
                     report.memory_limit() == 0 ? "no limit" : FormatBytes(report.memory_limit()));
    if (!report.device().empty()) {
      absl::StrAppend(&usage, "; ", report.device(), " has ",
                      FormatBytes(report.device_bytes_in_use()), " in use and ",
                      FormatBytes(report.device_free_bytes()), " free");
    }
    LOG(INFO) << group.Describe(worker) << ": " << usage;
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session::State>> Session::State::Load(
    const Model& model, const Cluster& cluster, const SessionOptions& options,
    Replication replication, std::shared_ptr<internal::GroupSteps> group) {
  if (options.replicas < 1 || cluster.size() % options.replicas != 0) {
    return InvalidArgument(cluster.size(), " workers cannot be shared equally among ",
                           options.replicas, " replicas");
  }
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

  internal::ClusterState& workers = *cluster.state_;
  WEFT_ASSIGN_OR_RETURN(const auto epoch, workers.LiveEpoch());
  WEFT_ASSIGN_OR_RETURN(const Reports reports,
                        workers.AskForReports(*epoch, /*program=*/0, options.load_timeout));
  WEFT_ASSIGN_OR_RETURN(std::vector<int> devices,
                        ChooseDevices(options.device, reports, epoch->group()));
  if (in_lockstep) LogUsage(reports, epoch->group());

  const auto plan_for = [&](const std::vector<uint64_t>& limits) {
    return PlanGraph(graph, limits, options.plan, CatalogOf(*model.kernels()), kSpareMemoryShare);
  };
  const int stage_count = cluster.size() / options.replicas;
  absl::StatusOr<PartitionedGraph> parts =
      plan_for(LimitsByStage(reports, stage_count, workers.options().memory_limit));
  const absl::Status fit = parts.status();
  // The vote can say which device is short, and by how much, so it gets the first word.
  if (in_lockstep && absl::IsResourceExhausted(fit)) {
    parts = plan_for(std::vector<uint64_t>(stage_count));
  }
  if (!parts.ok()) return parts.status();
  internal::NumberCollectives(graph, parts->stages);

  auto state = std::make_shared<State>(model, cluster.state_, epoch, options.replicas);
  state->replication = replication;
  state->has_collectives = collective != graph.nodes.end();
  if (state->has_collectives) state->group = std::move(group);
  for (const Graph& stage : parts->stages) {
    Signature& signature = state->stages.emplace_back();
    for (const ValueId id : stage.inputs) signature.inputs.push_back(stage.values[id].name);
    for (const ValueId id : stage.outputs) signature.outputs.push_back(stage.values[id].name);
  }
  const internal::ModelLoader loader(workers, *epoch, *parts,
                                     {.program = state->program,
                                      .replication = replication,
                                      .devices = std::move(devices),
                                      .optimize = options.optimize,
                                      .timeout = options.load_timeout});
  WEFT_ASSIGN_OR_RETURN(const internal::Replies prepared, loader.Prepare());
  WEFT_RETURN_IF_ERROR(fit);
  WEFT_ASSIGN_OR_RETURN(state->plan, loader.Compile(prepared));
  return state;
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
