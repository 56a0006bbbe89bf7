#include "core/session/session.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/base/status.h"
#include "core/session/client/group_steps.h"
#include "core/session/client/session_state.h"

namespace weft {
namespace {

using internal::Epoch;
using internal::RemoteValue;

// Keys below this belong to the plan's edges.
constexpr uint64_t kFirstFeedKey = uint64_t{1} << 32;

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

Session::State::State(Model loaded, std::shared_ptr<internal::ClusterState> workers,
                      std::shared_ptr<Epoch> live, int replicas)
    : model(std::move(loaded)),
      cluster(std::move(workers)),
      epoch(std::move(live)),
      program(epoch->NewName()),
      balancer(std::make_shared<internal::ReplicaBalancer>(replicas)) {}

Session::State::~State() {
  protocol::Request request;
  request.set_unload_program(program);
  for (int worker = 0; worker < cluster->size(); ++worker) epoch->Notify(worker, request);
}

const RemoteValue* Session::State::RemoteOf(const Feeds::mapped_type& feed) {
  const auto* buffer = std::get_if<Buffer>(&feed);
  return buffer != nullptr ? buffer->value_.get() : nullptr;
}

absl::Status Session::State::CheckFeeds(const Feeds& feeds) const {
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
      return InvalidArgument("input \"", input.name,
                             "\" is a Buffer of another cluster, or from before a worker was lost");
    }
    const auto* tensor = std::get_if<Tensor>(&feed);
    if (tensor == nullptr || !*tensor) return InvalidArgument("input \"", input.name, "\" is null");
    WEFT_RETURN_IF_ERROR(input.CheckFeed(tensor->dtype(), tensor->shape()));
  }
  return absl::OkStatus();
}

// A step goes to the replica that holds its Buffers, so that they need not move.
std::optional<int> Session::State::ReplicaHolding(const Feeds& feeds) const {
  for (const auto& [name, feed] : feeds) {
    if (const RemoteValue* remote = RemoteOf(feed)) return remote->worker() / stage_count();
  }
  return std::nullopt;
}

// Arranges for `value` to reach `worker`, and says how.
protocol::Run::Feed Session::State::Route(Epoch::Operation& step, const Feeds::mapped_type& value,
                                          int worker, uint64_t key) const {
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

// Asks a replica's workers to run `step`, and says where each output will be.
std::map<std::string_view, Session::State::Location> Session::State::Dispatch(
    Epoch::Operation& step, const Feeds& feeds, int replica) const {
  for (const auto& [name, feed] : feeds) {
    if (const RemoteValue* remote = RemoteOf(feed)) step.DependOn(remote->producer().status, name);
  }
  std::map<std::string_view, Location> locations;
  uint64_t key = kFirstFeedKey;
  for (int worker = replica * stage_count(); const Signature& stage : stages) {
    protocol::Request request;
    protocol::Run& run = *request.mutable_run();
    run.set_program(program);
    for (const std::string& name : stage.inputs) {
      *run.add_feeds() = Route(step, feeds.at(name), worker, key++);
    }
    for (const std::string& name : stage.outputs) {
      const uint64_t buffer = epoch->NewName();
      run.add_output_buffers(buffer);
      locations[name] = {worker, buffer};
    }
    step.Request(worker++, std::move(request));
  }
  return locations;
}

absl::StatusOr<Epoch::Operation> Session::State::Begin(std::span<const Feeds> feeds,
                                                       const RunOptions& options) {
  for (const Feeds& share : feeds) WEFT_RETURN_IF_ERROR(CheckFeeds(share));
  return epoch->Begin({
      .description = absl::StrCat("step ", ++steps_started),
      .is_step = true,
      .timeout = options.timeout,
      .cancellation = options.cancellation,
  });
}

absl::StatusOr<std::vector<Buffer>> Session::State::Start(std::span<const Feeds> feeds,
                                                          const RunOptions& options) {
  // First, so that the ranks stay in order even if this one refuses its feeds.
  const uint64_t place = group != nullptr ? group->TakePlace() : 0;
  absl::StatusOr<Epoch::Operation> begun = Begin(feeds, options);
  if (!begun.ok()) {
    // A caller that cancelled the step beforehand knows best why.
    absl::Status cause = options.cancellation ? options.cancellation->reason() : absl::OkStatus();
    cause.Update(begun.status());
    if (group != nullptr) group->Forfeit(place, cause);
    return begun.status();
  }
  Epoch::Operation& step = *begun;
  if (group != nullptr) group->Bind(step.id(), place);

  const bool is_balanced = replication == internal::Replication::kIndependent;
  const int first = is_balanced ? balancer->Begin(ReplicaHolding(feeds[0])) : 0;
  std::vector<std::map<std::string_view, Location>> locations;
  for (int replica = first; const Feeds& share : feeds) {
    locations.push_back(Dispatch(step, share, replica++));
  }
  const Future<internal::Replies> result = step.Seal();
  if (is_balanced) {
    result.OnReady([balancer = balancer, first](const auto&) { balancer->End(first); });
  }

  const RemoteValue::Producer producer{cluster, epoch, result, internal::StatusOf(result)};
  if (group != nullptr) group->Watch(step.id(), place, producer.status);
  std::vector<Buffer> outputs;
  for (const auto& of_replica : locations) {
    std::map<std::string_view, Buffer> buffers;
    for (const auto& [name, at] : of_replica) {
      buffers.emplace(name, std::make_shared<RemoteValue>(producer, at.worker, at.buffer));
    }
    for (const ValueInfo& output : model.outputs()) outputs.push_back(buffers.at(output.name));
  }
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> Session::State::Fetch(const std::vector<Buffer>& buffers,
                                                          const RunOptions& options) const {
  // Asking now, and not when the step has ended, saves a round trip.
  std::vector<Future<Tensor>> fetches;
  fetches.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    fetches.push_back(
        buffer.value_->Fetch({.timeout = options.timeout, .cancellation = options.cancellation}));
  }
  std::vector<Tensor> outputs;
  for (const Future<Tensor>& fetch : fetches) {
    WEFT_ASSIGN_OR_RETURN(outputs.emplace_back(), cluster->Await(fetch));
  }
  return outputs;
}

const Model& Session::model() const { return state_->model; }

const Plan& Session::plan() const { return state_->plan; }

Cluster Session::cluster() const { return Cluster(state_->cluster); }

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
        if (peer.rank() != stats.to) continue;
        const bool is_direct = sent.from_device() && !peer.device_transport().empty();
        stats.transport = is_direct ? peer.device_transport() : peer.transport();
      }
    }
  }
  return all;
}

}  // namespace weft
