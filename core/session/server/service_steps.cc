// A Service's requests that run a stage.

#include <optional>
#include <utility>

#include "core/base/status.h"
#include "core/executor/scheduler.h"
#include "core/session/server/device_work.h"
#include "core/session/server/stage_run.h"

namespace weft::internal {

absl::Status Service::Run(const TaskPtr& task) {
  const auto run = std::make_shared<StageRun>(task);
  const protocol::Run& request = run->request();
  WEFT_RETURN_IF_ERROR(Track(run));
  const Program& program = *run->stage->program;
  if (request.feeds().size() != std::ssize(program.inputs()) ||
      request.output_buffers().size() != std::ssize(program.outputs())) {
    return InvalidArgument("the request does not match the stage's inputs and outputs");
  }
  if (request.lane() >= kLanes) return InvalidArgument("there is no lane ", request.lane());
  if (request.has_context()) {
    WEFT_ASSIGN_OR_RETURN(HostedService* const hosted, FindHosted(request.context().service()));
    WEFT_ASSIGN_OR_RETURN(run->service_state, hosted->BeginStep(request.context().body()));
  }
  for (const protocol::Run::Feed& feed : request.feeds()) {
    run->buffers.push_back(feed.has_buffer() ? std::optional(FindBuffer(feed.buffer()))
                                             : std::nullopt);
  }
  for (const uint64_t buffer : request.output_buffers()) run->outputs.push_back(AddBuffer(buffer));
  if (recorder_->is_on()) NameTensors(*run);

  std::vector<Future<>> earlier = TakeTurn(*run);
  if (earlier.empty()) {
    Launch(run);
    return absl::OkStatus();
  }
  // A step that is cancelled need not wait for its turn: it ends without running a node.
  task->cancellation.OnCancel([this, weak = std::weak_ptr(run)](const absl::Status&) {
    if (const auto waiting = weak.lock()) Launch(waiting);
  });
  AllOf(std::move(earlier)).OnReady([this, run](const absl::Status&) { Launch(run); });
  return absl::OkStatus();
}

// Returns the ends of the runs that this one must wait for.
std::vector<Future<>> Service::TakeTurn(StageRun& run) {
  const protocol::Run& request = run.request();
  std::vector<Future<>> earlier;
  if (request.name() == 0 && request.after().empty()) return earlier;
  std::lock_guard lock(mutex_);
  for (const uint64_t name : request.after()) {
    const auto other = named_runs_.find(name);
    if (other != named_runs_.end()) earlier.push_back(other->second);
  }
  if (request.name() != 0) {
    named_runs_.insert_or_assign(request.name(), run.ended.emplace().future());
  }
  return earlier;
}

void Service::Launch(const std::shared_ptr<StageRun>& run) {
  if (run->is_launched.exchange(true)) return;
  StepRequest step{
      .id = run->operation(),
      .cancellation = run->task->cancellation,
      .pool = &resources_.compute,
      .team = resources_.team.get(),
      .allocator = resources_.memory.get(),
      .lane = run->request().lane(),
      .service_state = run->service_state.get(),
      .running = &run->running,
  };
  if (recorder_->is_on()) step.observer = recorder_->ObserveNodes(step.id, step.lane);
  for (const auto& allocator : run->stage->export_allocators) {
    step.export_allocators.push_back(allocator.get());
  }
  for (int i = 0; i < std::ssize(run->buffers); ++i) step.inputs.push_back(Receive(*run, i));
  run->buffers.clear();

  step.on_output = [this, run](int index, Tensor value) -> absl::Status {
    if (value.storage()->access() == Storage::Access::kAdopted) {
      // A buffer outlives its step, and must not keep a peer's memory pinned.
      WEFT_ASSIGN_OR_RETURN(value, value.Clone(*resources_.memory));
    }
    DescribeBuffer(run->request().output_buffers(index), value, run->task->reply);
    run->outputs[index].Set(std::move(value));
    return absl::OkStatus();
  };
  step.on_done = [this, run](const absl::Status& status) { Finish(*run, status); };
  StartStep(run->stage->program, std::move(step));
}

Future<Tensor> Service::Receive(StageRun& run, int input) {
  const Program& program = *run.stage->program;
  const bool to_device = program.slots()[program.inputs()[input].slot].on_device;
  if (const std::optional<Future<Tensor>>& buffer = run.buffers[input]) {
    if (resources_.device == nullptr) return *buffer;
    return MoveTo(*buffer, to_device ? resources_.device : nullptr, resources_.memory);
  }
  const protocol::Run::Feed& feed = run.request().feeds(input);
  if (absl::Status peer = CheckPeer(feed.rank()); !peer.ok()) return Future<Tensor>(peer);
  Promise<Tensor> promise;
  Future<Tensor> future = promise.future();
  group_->Recv(feed.rank(), {run.operation(), feed.key()},
               {.allocator = resources_.memory, .adopt = !to_device, .to_device = to_device},
               std::move(promise));
  return future;
}

void Service::Finish(StageRun& run, const absl::Status& status) {
  for (Promise<Tensor>& output : run.outputs) {
    if (output.is_pending()) output.Set(absl::AbortedError(kNeverFilled));
  }
  run.service_state.reset();
  ++steps_finished_;
  if (run.ended) {
    std::unique_lock lock(mutex_);
    named_runs_.erase(run.request().name());
    lock.unlock();
    run.ended->Set(absl::OkStatus());
  }
  if (run.stage->device == nullptr || !status.ok()) return End(*run.task, status);
  // Its kernels have only been queued, and may yet fault.
  WhenCaughtUp(*run.stage->device, [this, task = run.task](const absl::Status& ended) {
    End(*task, Annotate(ended, resources_.device->info().name + " has failed"));
  });
}

}  // namespace weft::internal
