#include "core/session/session.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/base/status.h"
#include "core/session/client/group_steps.h"
#include "core/session/client/residence.h"
#include "core/session/client/session_state.h"

namespace weft {
namespace {

using internal::Dispatch;
using internal::NamedBuffers;

absl::Status AddEdgeStats(const internal::Deployment& deployment,
                          const internal::LoadedProgram& program, std::vector<EdgeStats>& all) {
  WEFT_ASSIGN_OR_RETURN(const auto reports,
                        deployment.cluster()->AskForReports(*program.epoch, program.name));
  for (int worker = 0; worker < std::ssize(reports); ++worker) {
    for (const protocol::WorkerReport::Edge& sent : reports[worker].edges()) {
      if (sent.edge() >= program.plan.edges.size()) return absl::InternalError("an unknown edge");
      const Plan::Edge& edge = program.plan.edges[sent.edge()];
      EdgeStats& stats = all.emplace_back(EdgeStats{
          .value = edge.value,
          .from = worker,
          .to = worker - edge.from + edge.to,
          .tensors = sent.tensors(),
          .bytes = sent.bytes(),
      });
      for (const protocol::WorkerReport::Peer& peer : reports[worker].peers()) {
        if (peer.rank() != stats.to) continue;
        const bool is_direct = sent.from_device() && !peer.device_transport().empty();
        stats.transport = is_direct ? peer.device_transport() : peer.transport();
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

// Gives each step to the replica with the fewest in flight, taking equals in turn. Thread-safe.
class internal::ReplicaBalancer {
 public:
  explicit ReplicaBalancer(int replicas) : in_flight_(replicas) {}

  int Begin(std::optional<int> required) {
    std::lock_guard lock(mutex_);
    const int count = static_cast<int>(in_flight_.size());
    int best = next_;
    for (int i = 1; i < count; ++i) {
      if (in_flight_[(next_ + i) % count] < in_flight_[best]) best = (next_ + i) % count;
    }
    best = required.value_or(best);
    next_ = (best + 1) % count;
    ++in_flight_[best];
    return best;
  }

  void End(int replica) {
    std::lock_guard lock(mutex_);
    --in_flight_[replica];
  }

 private:
  std::mutex mutex_;
  std::vector<int> in_flight_;
  int next_ = 0;
};

Session::State::State(Model loaded, std::shared_ptr<internal::Deployment> workers)
    : model(std::move(loaded)),
      deployment(std::move(workers)),
      balancer(std::make_shared<internal::ReplicaBalancer>(deployment->replicas())) {}

absl::Status Session::State::CheckFeeds(const Feeds& feeds) const {
  const auto is_fed = [&](const ValueInfo& input) { return feeds.contains(input.name); };
  if (feeds.size() != model.inputs().size() || !std::ranges::all_of(model.inputs(), is_fed)) {
    std::vector<std::string> names;
    for (const auto& [name, feed] : feeds) names.push_back(name);
    WEFT_RETURN_IF_ERROR(model.CheckInputNames(names));
  }
  for (const ValueInfo& input : model.inputs()) {
    const Feeds::mapped_type& feed = feeds.at(input.name);
    if (const auto* buffer = std::get_if<Buffer>(&feed)) {
      // Its type is not known yet, so the worker checks that.
      WEFT_RETURN_IF_ERROR(
          CheckBuffer(*deployment, *buffer, absl::StrCat("input \"", input.name, "\"")));
      continue;
    }
    const auto* tensor = std::get_if<Tensor>(&feed);
    if (tensor == nullptr || !*tensor) return InvalidArgument("input \"", input.name, "\" is null");
    WEFT_RETURN_IF_ERROR(input.CheckFeed(tensor->dtype(), tensor->shape()));
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedBuffers> Session::State::Run(Dispatch& step, int replica,
                                                 const Feeds& feeds) const {
  // Even an input that no stage reads fails the step.
  for (const auto& [name, feed] : feeds) {
    if (const auto* buffer = std::get_if<Buffer>(&feed)) step.DependOn(*buffer, name);
  }
  if (delegate != nullptr) return delegate->Run(step, replica, feeds);
  WEFT_ASSIGN_OR_RETURN(const std::optional<Feeds> brought,
                        internal::BringCachesTo(*deployment, *program, replica, feeds));
  const Feeds& fed = brought ? *brought : feeds;
  NamedBuffers outputs;
  for (int stage = 0; stage < deployment->stages(); ++stage) {
    outputs.merge(step.RunStage(*program, deployment->WorkerOf(replica, stage), fed));
  }
  return outputs;
}

absl::StatusOr<Dispatch> Session::State::Begin(std::span<const Feeds> feeds,
                                               const RunOptions& options) {
  for (const Feeds& share : feeds) WEFT_RETURN_IF_ERROR(CheckFeeds(share));
  return Dispatch::Begin(*deployment, absl::StrCat("step ", ++steps_started), options);
}

absl::StatusOr<std::vector<Buffer>> Session::State::Start(std::span<const Feeds> feeds,
                                                          const RunOptions& options) {
  WEFT_RETURN_IF_ERROR(deployment->cluster()->origin().Check());
  // First, so that the ranks stay in order even if this one refuses its feeds.
  const uint64_t place = group != nullptr ? group->TakePlace() : 0;
  absl::StatusOr<Dispatch> begun = Begin(feeds, options);
  if (!begun.ok()) {
    // A caller that cancelled the step beforehand knows best why.
    absl::Status cause = options.cancellation ? options.cancellation->reason() : absl::OkStatus();
    cause.Update(begun.status());
    if (group != nullptr) group->Forfeit(place, cause);
    return begun.status();
  }
  Dispatch& step = *begun;
  if (group != nullptr) group->Bind(step.id(), place);

  const bool is_balanced = deployment->replication() == internal::Replication::kIndependent;
  const int first = is_balanced ? balancer->Begin(internal::ReplicaHolding(*program, feeds[0])) : 0;
  if (is_balanced) {
    step.result().OnReady([balancer = balancer, first](const auto&) { balancer->End(first); });
  }
  std::vector<Buffer> outputs;
  for (int replica = first; const Feeds& share : feeds) {
    WEFT_ASSIGN_OR_RETURN(const NamedBuffers buffers, Run(step, replica++, share));
    for (const ValueInfo& output : model.outputs()) outputs.push_back(buffers.at(output.name));
  }
  const Future<> status = step.Seal();
  if (group != nullptr) group->Watch(step.id(), place, status);
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> Session::State::Fetch(const std::vector<Buffer>& buffers,
                                                          const RunOptions& options) const {
  // Asking now, and not when the step has ended, saves a round trip.
  std::vector<Future<Tensor>> fetches;
  fetches.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    fetches.push_back(internal::RemoteOf(buffer).Fetch(
        {.timeout = options.timeout, .cancellation = options.cancellation}));
  }
  std::vector<Tensor> outputs;
  for (const Future<Tensor>& fetch : fetches) {
    WEFT_ASSIGN_OR_RETURN(outputs.emplace_back(), fetch.Await());
  }
  return outputs;
}

const Model& Session::model() const { return state_->model; }

const Plan& Session::plan() const { return state_->program->plan; }

Cluster Session::cluster() const { return Cluster(state_->deployment->cluster()); }

absl::StatusOr<std::vector<Buffer>> Session::RunAsync(const Feeds& feeds,
                                                      const RunOptions& options) const {
  return state_->Start({&feeds, 1}, options);
}

absl::StatusOr<std::vector<Tensor>> Session::Run(const Feeds& feeds,
                                                 const RunOptions& options) const {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers, RunAsync(feeds, options));
  return state_->Fetch(buffers, options);
}

absl::StatusOr<std::vector<EdgeStats>> Session::edge_stats() const {
  WEFT_RETURN_IF_ERROR(state_->deployment->cluster()->origin().Check());
  std::vector<EdgeStats> all;
  for (const internal::ProgramPtr& program :
       state_->delegate != nullptr ? state_->delegate->programs() : std::vector{state_->program}) {
    WEFT_RETURN_IF_ERROR(AddEdgeStats(*state_->deployment, *program, all));
  }
  return all;
}

}  // namespace weft
