#include "core/session/session.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/base/status.h"
#include "core/executor/evaluate.h"
#include "core/graph/planner.h"
#include "core/session/client/load.h"
#include "core/session/client/remote_value.h"

namespace weft {
namespace {

using internal::Epoch;
using internal::RemoteValue;

// Keys below this belong to the plan's edges.
constexpr uint64_t kFirstFeedKey = uint64_t{1} << 32;

// Gives each step to the replica with the fewest in flight, taking equals in turn. Thread-safe.
class ReplicaBalancer {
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

// The memory that each stage can count on, whichever replica it is in. 0 is no limit.
std::vector<uint64_t> LimitsByStage(const std::vector<protocol::WorkerReport>& workers, int stages,
                                    uint64_t cluster_limit) {
  std::vector<uint64_t> limits(stages, cluster_limit);
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    uint64_t& limit = limits[worker % stages];
    const uint64_t own = workers[worker].memory_limit();
    if (own != 0 && (limit == 0 || own < limit)) limit = own;
  }
  return limits;
}

}  // namespace

struct Session::State {
  // The names of a stage's inputs and outputs, in its own order.
  struct Signature {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
  };

  State(Model loaded, std::shared_ptr<internal::ClusterState> workers, std::shared_ptr<Epoch> group,
        int replicas)
      : model(std::move(loaded)),
        cluster(std::move(workers)),
        epoch(std::move(group)),
        program(epoch->NewName()),
        balancer(std::make_shared<ReplicaBalancer>(replicas)) {}

  ~State() {
    protocol::Request request;
    request.set_unload_program(program);
    for (int worker = 0; worker < cluster->size(); ++worker) epoch->Notify(worker, request);
  }

  static const RemoteValue* RemoteOf(const Feeds::mapped_type& feed) {
    const auto* buffer = std::get_if<Buffer>(&feed);
    return buffer != nullptr ? buffer->value_.get() : nullptr;
  }

  int stage_count() const { return static_cast<int>(stages.size()); }

  absl::Status CheckFeeds(const Feeds& feeds) const {
    const auto is_fed = [&](const ValueInfo& input) { return feeds.contains(input.name); };
    if (feeds.size() != model.inputs().size() || !std::ranges::all_of(model.inputs(), is_fed)) {
      std::vector<std::string> names;
      for (const auto& [name, feed] : feeds) names.push_back(name);
      WEFT_RETURN_IF_ERROR(model.CheckInputNames(names));
    }
    for (const ValueInfo& input : model.inputs()) {
      const Feeds::mapped_type& feed = feeds.at(input.name);
      if (const RemoteValue* remote = RemoteOf(feed)) {
        // Its type is not known yet, so the worker checks that.
        if (remote->producer().epoch == epoch) continue;
        return InvalidArgument(
            "input \"", input.name,
            "\" is a Buffer of another cluster, or from before a worker was lost");
      }
      const auto* tensor = std::get_if<Tensor>(&feed);
      if (tensor == nullptr || !*tensor)
        return InvalidArgument("input \"", input.name, "\" is null");
      WEFT_RETURN_IF_ERROR(input.CheckFeed(tensor->dtype(), tensor->shape()));
    }
    return absl::OkStatus();
  }

  // A step goes to the replica that holds its Buffers, so that they need not move.
  std::optional<int> ReplicaHolding(const Feeds& feeds) const {
    for (const auto& [name, feed] : feeds) {
      if (const RemoteValue* remote = RemoteOf(feed)) return remote->worker() / stage_count();
    }
    return std::nullopt;
  }

  // Arranges for `value` to reach `worker`, and says how.
  protocol::Run::Feed Route(Epoch::Operation& step, const Feeds::mapped_type& value, int worker,
                            uint64_t key) const {
    protocol::Run::Feed feed;
    feed.set_key(key);
    const RemoteValue* remote = RemoteOf(value);
    if (remote == nullptr) {
      feed.set_rank(cluster->size());
      step.Send(worker, key, std::get<Tensor>(value));
    } else if (remote->worker() == worker) {
      feed.set_buffer(remote->name());
    } else {
      feed.set_rank(remote->worker());
      remote->Forward(step, worker, key);
    }
    return feed;
  }

  const Model model;
  const std::shared_ptr<internal::ClusterState> cluster;
  const std::shared_ptr<Epoch> epoch;
  const uint64_t program;
  const std::shared_ptr<ReplicaBalancer> balancer;
  std::atomic<uint64_t> steps_started = 0;
  // Constant once the session is made.
  Plan plan;
  std::vector<Signature> stages;
};

absl::StatusOr<Session> Session::Create(const Model& model, const Cluster& cluster,
                                        const SessionOptions& options) {
  if (options.replicas < 1 || cluster.size() % options.replicas != 0) {
    return InvalidArgument(cluster.size(), " workers cannot be shared equally among ",
                           options.replicas, " replicas");
  }
  internal::ClusterState& workers = *cluster.state_;
  WEFT_ASSIGN_OR_RETURN(const auto epoch, workers.LiveEpoch());
  WEFT_ASSIGN_OR_RETURN(const auto reports,
                        workers.AskForReports(*epoch, /*program=*/0, options.load_timeout));
  const std::vector<uint64_t> limits =
      LimitsByStage(reports, cluster.size() / options.replicas, workers.options().memory_limit);
  WEFT_ASSIGN_OR_RETURN(PartitionedGraph parts,
                        PlanGraph(model.graph(), limits, options.plan, CatalogOf(*model.kernels()),
                                  kSpareMemoryShare));

  auto state = std::make_shared<State>(model, cluster.state_, epoch, options.replicas);
  state->plan = std::move(parts.plan);
  for (const Graph& stage : parts.stages) {
    State::Signature& signature = state->stages.emplace_back();
    for (const ValueId id : stage.inputs) signature.inputs.push_back(stage.values[id].name);
    for (const ValueId id : stage.outputs) signature.outputs.push_back(stage.values[id].name);
  }
  WEFT_RETURN_IF_ERROR(LoadStages(workers, *epoch, state->program, parts.stages, options));
  return Session(std::move(state));
}

absl::StatusOr<Session> Session::Create(const Model& model) {
  return Create(model, SessionOptions());
}

absl::StatusOr<Session> Session::Create(const Model& model, const SessionOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Cluster cluster, Cluster::InProcess(1, {.kernels = model.kernels(),
                                                                      .device = options.device}));
  return Create(model, cluster, options);
}

const Model& Session::model() const { return state_->model; }

const Plan& Session::plan() const { return state_->plan; }

absl::StatusOr<std::vector<Buffer>> Session::RunAsync(const Feeds& feeds,
                                                      const RunOptions& options) const {
  State& state = *state_;
  WEFT_RETURN_IF_ERROR(state.CheckFeeds(feeds));
  WEFT_ASSIGN_OR_RETURN(Epoch::Operation step,
                        state.epoch->Begin({
                            .description = absl::StrCat("step ", ++state.steps_started),
                            .is_step = true,
                            .timeout = options.timeout,
                            .cancellation = options.cancellation,
                        }));
  for (const auto& [name, feed] : feeds) {
    if (const RemoteValue* remote = State::RemoteOf(feed)) {
      step.DependOn(remote->producer().status, name);
    }
  }

  const int replica = state.balancer->Begin(state.ReplicaHolding(feeds));
  struct Location {
    int worker;
    uint64_t buffer;
  };
  std::map<std::string_view, Location> locations;
  uint64_t key = kFirstFeedKey;
  for (int worker = replica * state.stage_count(); const State::Signature& stage : state.stages) {
    protocol::Request request;
    protocol::Run& run = *request.mutable_run();
    run.set_program(state.program);
    for (const std::string& name : stage.inputs) {
      *run.add_feeds() = state.Route(step, feeds.at(name), worker, key++);
    }
    for (const std::string& name : stage.outputs) {
      const uint64_t buffer = state.epoch->NewName();
      run.add_output_buffers(buffer);
      locations[name] = {worker, buffer};
    }
    step.Request(worker++, std::move(request));
  }

  const Future<internal::Replies> result = step.Seal();
  result.OnReady([balancer = state.balancer, replica](const auto&) { balancer->End(replica); });
  const RemoteValue::Producer producer{state.cluster, state.epoch, result,
                                       internal::StatusOf(result)};
  std::map<std::string_view, Buffer> buffers;
  for (const auto& [name, at] : locations) {
    buffers.emplace(name, std::make_shared<RemoteValue>(producer, at.worker, at.buffer));
  }
  std::vector<Buffer> outputs;
  for (const ValueInfo& output : state.model.outputs()) outputs.push_back(buffers.at(output.name));
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> Session::Run(const Feeds& feeds,
                                                 const RunOptions& options) const {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers, RunAsync(feeds, options));
  // Asking now, and not when the step has ended, saves a round trip.
  std::vector<Future<Tensor>> fetches;
  fetches.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    fetches.push_back(
        buffer.value_->Fetch({.timeout = options.timeout, .cancellation = options.cancellation}));
  }
  std::vector<Tensor> outputs;
  for (const Future<Tensor>& fetch : fetches) {
    WEFT_ASSIGN_OR_RETURN(outputs.emplace_back(), state_->cluster->Await(fetch));
  }
  return outputs;
}

absl::StatusOr<std::vector<EdgeStats>> Session::edge_stats() const {
  const State& state = *state_;
  WEFT_ASSIGN_OR_RETURN(const auto reports,
                        state.cluster->AskForReports(*state.epoch, state.program));
  std::vector<EdgeStats> all;
  for (int worker = 0; worker < std::ssize(reports); ++worker) {
    for (const protocol::WorkerReport::Edge& sent : reports[worker].edges()) {
      if (sent.edge() >= state.plan.edges.size()) return absl::InternalError("an unknown edge");
      const Plan::Edge& edge = state.plan.edges[sent.edge()];
      EdgeStats& stats = all.emplace_back(EdgeStats{
          .value = edge.value,
          .from = worker,
          .to = worker - edge.from + edge.to,
          .tensors = sent.tensors(),
          .bytes = sent.bytes(),
      });
      for (const protocol::WorkerReport::Peer& peer : reports[worker].peers()) {
        if (peer.rank() == stats.to) stats.transport = peer.transport();
      }
    }
  }
  return all;
}

}  // namespace weft
