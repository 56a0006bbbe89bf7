#include "core/session/client/deployment.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/executor/device_registry.h"
#include "core/session/collective_kernels.h"

namespace weft::internal {
namespace {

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

// Abseil prints INFO lines until a program sets it up, and a Python program cannot reach its flags.
void LogUsage(const Reports& workers, const comm::Group& group) {
  const char* setting = std::getenv("WEFT_LOG_MEMORY");
  const bool prints = setting != nullptr && std::string_view(setting) == "1";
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
    const std::string line = absl::StrCat(group.Describe(worker), ": ", usage);
    VLOG(1) << line;
    if (prints) std::fprintf(stderr, "%s\n", line.c_str());
  }
}

Products ProductsOf(const Graph& stage) {
  std::vector<std::string> names;
  absl::flat_hash_set<ValueId> seen;
  const auto add = [&](ValueId id) {
    if (seen.insert(id).second) names.push_back(stage.values[id].name);
  };
  for (const Node& node : stage.nodes) {
    if (node.Is(kSendOp, kInternalDomain)) add(node.inputs[0]);
  }
  for (const ValueId id : stage.outputs) add(id);
  return std::make_shared<const std::vector<std::string>>(std::move(names));
}

LoadedProgram::Signature SignatureOf(const Graph& stage) {
  LoadedProgram::Signature signature{.is_empty = stage.nodes.empty() && stage.outputs.empty(),
                                     .products = ProductsOf(stage)};
  for (const ValueId id : stage.inputs) signature.inputs.push_back(stage.values[id].name);
  for (const ValueId id : stage.outputs) signature.outputs.push_back(stage.values[id].name);
  return signature;
}

}  // namespace

LoadedProgram::~LoadedProgram() {
  protocol::Request request;
  request.set_unload_program(name);
  for (int worker = 0; worker < epoch->group().size() - 1; ++worker) epoch->Notify(worker, request);
}

absl::StatusOr<std::shared_ptr<Deployment>> Deployment::Create(const Cluster& cluster,
                                                               const SessionOptions& options,
                                                               Replication replication) {
  if (options.replicas < 1 || cluster.size() % options.replicas != 0) {
    return InvalidArgument(cluster.size(), " workers cannot be shared equally among ",
                           options.replicas, " replicas");
  }
  std::shared_ptr<Deployment> self(new Deployment());
  self->cluster_ = cluster.state_;
  self->options_ = options;
  self->options_.group.reset();
  self->replication_ = replication;
  WEFT_ASSIGN_OR_RETURN(self->epoch_, self->cluster_->LiveEpoch());
  const comm::Group& group = self->epoch_->group();
  WEFT_ASSIGN_OR_RETURN(
      const Reports reports,
      self->cluster_->AskForReports(*self->epoch_, /*program=*/0, options.load_timeout));
  WEFT_ASSIGN_OR_RETURN(self->devices_, ChooseDevices(options.device, reports, group));
  if (replication == Replication::kLockstep) LogUsage(reports, group);
  self->memory_limits_ =
      LimitsByStage(reports, self->stages(), self->cluster_->options().memory_limit);
  return self;
}

bool Deployment::UsesDevice(int worker) const {
  return std::ranges::binary_search(devices_, worker);
}

absl::StatusOr<PartitionedGraph> Deployment::Partition(const Graph& graph,
                                                       const KernelCatalog& kernels,
                                                       bool within_limits) const {
  return PlanGraph(graph, within_limits ? memory_limits_ : std::vector<uint64_t>(stages()),
                   options_.plan, kernels, kSpareMemoryShare);
}

absl::StatusOr<ProgramPtr> Deployment::Load(PartitionedGraph parts, bool optimize,
                                            const absl::Status& unless) {
  parts.plan.stages.resize(parts.stages.size());
  NumberNewCollectives(parts.stages, collectives_);
  auto program = std::make_shared<LoadedProgram>(epoch_);
  for (const Graph& stage : parts.stages) program->stages.push_back(SignatureOf(stage));
  program->caches = parts.caches;
  const ModelLoader loader(*cluster_, *epoch_, parts,
                           {.program = program->name,
                            .replication = replication_,
                            .devices = devices_,
                            .optimize = optimize && options_.optimize,
                            .timeout = options_.load_timeout});
  WEFT_ASSIGN_OR_RETURN(const Replies prepared, loader.Prepare());
  WEFT_RETURN_IF_ERROR(unless);
  WEFT_ASSIGN_OR_RETURN(program->plan, loader.Compile(prepared));
  return program;
}

void Deployment::Tell(int worker, std::string_view service, std::string request) const {
  protocol::Request message;
  message.mutable_tell()->set_service(service);
  message.mutable_tell()->set_body(std::move(request));
  epoch_->Notify(worker, message);
}

}  // namespace weft::internal
