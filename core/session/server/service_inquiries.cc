// How a Service tells its client, or `weft status`, what it is doing. That takes no compute thread,
// and not the loader's.

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/comm/host.h"
#include "core/session/collective_kernels.h"
#include "core/session/diagnosis/explain.h"
#include "core/session/diagnosis/group_waits.h"
#include "core/session/server/stage_run.h"

namespace weft::internal {
namespace {

std::string_view StateOfRequest(protocol::Request::KindCase kind) {
  switch (kind) {
    case protocol::Request::kRun:
      return "waiting for a thread, an earlier step, a copy or its GPU";
    case protocol::Request::kStore:
      return "receiving a Buffer";
    case protocol::Request::kForward:
      return "sending a Buffer once it is ready";
    case protocol::Request::kSlice:
      return "slicing a Buffer once it is ready";
    case protocol::Request::kReport:
    case protocol::Request::kTrace:
      return "reporting to the client";
    default:
      return "loading a model";
  }
}

// Each of these is empty if the run has nothing of the kind.

std::string NameOfCollective(const Stage& stage, uint32_t index) {
  for (const Program::Instruction& node : stage.program->instructions()) {
    if (node.async != nullptr && IsCollectiveKernel(*node.async, index)) return node.description;
  }
  return "";
}

std::string NameOfTensor(const Stage& stage, const protocol::Run& run, uint64_t key) {
  // The request may be about to be refused for having too many.
  const int feeds = std::min<int>(run.feeds().size(), stage.program->inputs().size());
  for (int i = 0; i < feeds; ++i) {
    if (run.feeds(i).key() != key) continue;
    return "input " + Quoted(stage.program->inputs()[i].info.name);
  }
  for (const auto& [edge, name] : stage.edges->names) {
    if (EdgeKey(run.lane(), edge) == key) return Quoted(name);
  }
  return "";
}

}  // namespace

absl::Status Service::Track(const std::shared_ptr<StageRun>& run) {
  const std::lock_guard lock(mutex_);
  const auto stage = stages_.find(run->request().program());
  if (stage == stages_.end()) return absl::FailedPreconditionError(kNotLoaded);
  run->stage = stage->second;
  if (runs_.size() == runs_.capacity()) {
    std::erase_if(runs_, [](const std::weak_ptr<StageRun>& old) { return old.expired(); });
    runs_.reserve(2 * runs_.size());
  }
  runs_.push_back(run);
  return absl::OkStatus();
}

Service::Runs Service::LiveRuns() {
  Runs live;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<StageRun>& tracked : runs_) {
    if (std::shared_ptr<StageRun> run = tracked.lock()) live.push_back(std::move(run));
  }
  return live;
}

Activity Service::ActivityOf(const Runs& runs, std::vector<comm::Wait> waits) {
  Activity activity;
  for (const std::shared_ptr<StageRun>& run : runs) {
    if (const std::optional<int> node = run->running.First()) {
      activity.doing = "running " + run->stage->program->instructions()[*node].description;
      break;
    }
  }
  const auto name = [&](const comm::Wait& wait, std::optional<uint32_t> collective) -> std::string {
    // A Send has ended once its offer has left.
    if (!collective && wait.kind == comm::Wait::Kind::kRelease) return "";
    for (const std::shared_ptr<StageRun>& run : runs) {
      if (run->operation() != wait.key.step) continue;
      std::string found = collective ? NameOfCollective(*run->stage, *collective)
                                     : NameOfTensor(*run->stage, run->request(), wait.key.id);
      if (!found.empty()) return found;
    }
    return collective ? "a collective" : "a tensor";
  };
  activity.waits = WaitsOf(std::move(waits), name);
  return activity;
}

void Service::Answer(const protocol::Inquiry& inquiry) {
  const auto is_asked_about = [&](uint64_t operation) {
    return operation >= inquiry.first_operation() && operation <= inquiry.last_operation();
  };
  Runs runs;
  Runs others;
  for (std::shared_ptr<StageRun>& run : LiveRuns()) {
    Runs& kind = is_asked_about(run->operation()) ? runs : others;
    kind.push_back(std::move(run));
  }
  std::vector<comm::Wait> waits = group_->Waits();
  std::erase_if(waits, [&](const comm::Wait& wait) { return !is_asked_about(wait.key.step); });
  Activity activity = ActivityOf(runs, std::move(waits));

  const bool may_lack_thread = activity.waits.empty() || !resources_.compute.has_idle_thread();
  if (activity.doing.empty() && !runs.empty() && may_lack_thread) {
    const std::string other_node = ActivityOf(others, {}).doing;
    if (!other_node.empty()) activity.doing = other_node + " for another step";
  }
  protocol::Reply reply;
  reply.mutable_answer()->set_inquiry(inquiry.id());
  reply.mutable_answer()->set_activity(activity.Encode());
  group_->Post(client(), reply.SerializeAsString());
}

std::string Service::StateOf(protocol::Request::KindCase kind, const Runs& runs,
                             std::vector<comm::Wait> waits) const {
  const Activity activity = ActivityOf(runs, std::move(waits));
  if (!activity.doing.empty()) return Printable(activity.doing);
  const auto describe = [&](int rank) {
    return rank == client() ? "the client" : absl::StrCat("worker ", rank);
  };
  const std::string waiting = DescribeActivity(activity, {"worker", describe});
  const std::string_view otherwise = StateOfRequest(kind);
  if (activity.waits.empty()) return std::string(otherwise);
  return kind == protocol::Request::kRun ? waiting : absl::StrCat(otherwise, ": ", waiting);
}

std::vector<ClientSnapshot::Peer> Service::Peers() const {
  std::vector<ClientSnapshot::Peer> peers;
  for (comm::PeerStats& stats : group_->stats()) {
    peers.push_back({
        .rank = stats.rank,
        .transport = std::move(stats.transport),
        .device_transport = std::move(stats.device_transport),
        .rejected = std::move(stats.rejected),
        .traffic = {stats.bytes_sent,
                    stats.bytes_inline + stats.bytes_copied + stats.bytes_adopted},
    });
  }
  return peers;
}

ClientSnapshot Service::Snapshot() {
  ClientSnapshot snapshot{.workers = group_->options().addresses,
                          .rank = group_->rank(),
                          .transports = group_->options().transports,
                          .peers = Peers()};
  struct Detail {
    protocol::Request::KindCase kind = protocol::Request::KIND_NOT_SET;
    Runs runs;
    std::vector<comm::Wait> waits;
  };
  std::map<uint64_t, Detail> details;

  std::unique_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  snapshot.id = client_id_;
  snapshot.name = client_name_;
  snapshot.age = absl::FromChrono(now - start_);
  snapshot.models = stages_.size();
  snapshot.buffers = buffers_.size();
  for (const auto& [id, operation] : operations_) {
    snapshot.steps_in_flight += operation.runs;
    if (operation.tasks == 0 || details.size() == ClientSnapshot::kMaxOperations) continue;
    const bool is_step = operation.runs > 0 || operation.kind == protocol::Request::kRun;
    snapshot.operations.push_back({id, absl::FromChrono(now - operation.arrival), is_step});
    details[id].kind = operation.runs > 0 ? protocol::Request::kRun : operation.kind;
  }
  lock.unlock();

  for (std::shared_ptr<StageRun>& run : LiveRuns()) {
    const auto detail = details.find(run->operation());
    if (detail != details.end()) detail->second.runs.push_back(std::move(run));
  }
  for (comm::Wait& wait : group_->Waits()) {
    const auto detail = details.find(wait.key.step);
    if (detail != details.end()) detail->second.waits.push_back(std::move(wait));
  }
  for (ClientSnapshot::Operation& operation : snapshot.operations) {
    Detail& detail = details[operation.id];
    operation.state = StateOf(detail.kind, detail.runs, std::move(detail.waits));
  }
  return snapshot;
}

}  // namespace weft::internal
