// How a Service tells its client what it is doing. That takes no compute thread, and not the
// loader's.

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/session/collective_kernels.h"
#include "core/session/diagnosis/group_waits.h"
#include "core/session/server/stage_run.h"

namespace weft::internal {
namespace {

// Each of these is empty if the run has nothing of the kind.

std::string NameOfCollective(const Stage& stage, uint32_t index) {
  for (const Program::Instruction& node : stage.program->instructions()) {
    if (node.async != nullptr && IsCollectiveKernel(*node.async, index)) return node.description;
  }
  return "";
}

std::string NameOfTensor(const Stage& stage, const protocol::Run& run, uint64_t key) {
  for (int i = 0; i < run.feeds().size(); ++i) {
    if (run.feeds(i).key() != key) continue;
    return "input " + Quoted(stage.program->inputs()[i].info.name);
  }
  for (const auto& [edge, name] : stage.edges->names) {
    if (EdgeKey(run.lane(), edge) == key) return Quoted(name);
  }
  return "";
}

}  // namespace

void Service::Track(const std::shared_ptr<StageRun>& run) {
  if (runs_.size() == runs_.capacity()) {
    std::erase_if(runs_, [](const std::weak_ptr<StageRun>& old) { return old.expired(); });
    runs_.reserve(2 * runs_.size());
  }
  runs_.push_back(run);
}

void Service::Answer(const protocol::Inquiry& inquiry) {
  const auto is_asked_about = [&](uint64_t operation) {
    return operation >= inquiry.first_operation() && operation <= inquiry.last_operation();
  };
  Activity activity;
  std::vector<std::shared_ptr<StageRun>> runs;
  std::string other_node;
  for (const std::weak_ptr<StageRun>& tracked : runs_) {
    std::shared_ptr<StageRun> run = tracked.lock();
    if (run == nullptr) continue;
    std::string& doing = is_asked_about(run->operation()) ? activity.doing : other_node;
    if (const std::optional<int> node = run->running.First(); node && doing.empty()) {
      doing = "running " + run->stage->program->instructions()[*node].description;
    }
    if (is_asked_about(run->operation())) runs.push_back(std::move(run));
  }

  const auto name = [&](const comm::Wait& wait, std::optional<uint32_t> collective) -> std::string {
    // A Send has ended once its offer has left.
    const bool holds_up = collective || wait.kind != comm::Wait::Kind::kRelease;
    if (!holds_up || !is_asked_about(wait.key.step)) return "";
    for (const std::shared_ptr<StageRun>& run : runs) {
      if (run->operation() != wait.key.step) continue;
      std::string found = collective ? NameOfCollective(*run->stage, *collective)
                                     : NameOfTensor(*run->stage, run->request(), wait.key.id);
      if (!found.empty()) return found;
    }
    return collective ? "a collective" : "a tensor";
  };
  activity.waits = WaitsOf(*group_, name);

  const bool may_lack_thread = activity.waits.empty() || !resources_.compute.has_idle_thread();
  if (activity.doing.empty() && !runs.empty() && !other_node.empty() && may_lack_thread) {
    activity.doing = other_node + " for another step";
  }
  protocol::Reply reply;
  reply.mutable_answer()->set_inquiry(inquiry.id());
  reply.mutable_answer()->set_activity(activity.Encode());
  group_->Post(client(), reply.SerializeAsString());
}

}  // namespace weft::internal
