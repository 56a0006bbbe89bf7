#include "core/session/server/service.h"

#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/topology.h"
#include "core/executor/scheduler.h"
#include "core/session/protocol.pb.h"
#include "core/session/server/device_work.h"
#include "core/session/server/stage.h"

namespace weft::internal {
namespace {

// What a buffer holds if its operation fails. The client has the cause from that operation.
constexpr std::string_view kNeverFilled = "the operation that was to fill the buffer has failed";

absl::Status NotPrepared() { return InvalidArgument("the stage has not been prepared"); }

void DescribeBuffer(uint64_t buffer, const Tensor& value, protocol::Reply& reply) {
  protocol::BufferType& type = *reply.add_buffers();
  type.set_buffer(buffer);
  type.set_dtype(static_cast<int>(value.dtype()));
  type.mutable_shape()->Add(value.shape().begin(), value.shape().end());
}

// Requests arrive on a polling thread, in order. Each is started there, and none waits there.
class Service final : public comm::GroupHandler, public std::enable_shared_from_this<Service> {
 public:
  Service(std::shared_ptr<comm::Group> group, WorkerResources& resources,
          std::shared_ptr<void> lease)
      : lease_(std::move(lease)), group_(std::move(group)), resources_(resources) {}

  ~Service() override { resources_.memory->Trim(); }

  void OnMessage(int from, std::string_view message) override {
    protocol::Request request;
    if (from != client() || !request.ParseFromString(message)) {
      return group_->Close(InvalidArgument(group_->Describe(from), " sent a malformed request"));
    }
    if (request.retired_below() > retired_below_) {
      group_->RetireStepsBelow(retired_below_ = request.retired_below());
    }
    switch (request.kind_case()) {
      case protocol::Request::kAbort:
        return Abort(request.abort());
      case protocol::Request::kUnloadProgram:
        return Unload(request.unload_program());
      case protocol::Request::kFreeBuffer:
        return Free(request.free_buffer());
      default:
        const TaskPtr task = Begin(std::move(request));
        if (absl::Status started = Start(task); !started.ok()) End(*task, started);
    }
  }

  void OnEnd(const absl::Status& cause) override {
    std::unique_lock lock(mutex_);
    const auto operations = operations_;
    lock.unlock();
    for (const auto& [id, operation] : operations) operation.cancellation.Cancel(cause);
    resources_.loader.Schedule([self = shared_from_this()] {
      self->loading_.clear();
      std::unique_lock lock(self->mutex_);
      auto stages = std::exchange(self->stages_, {});
      auto buffers = std::exchange(self->buffers_, {});
      lock.unlock();
      stages.clear();
      buffers.clear();
      self->Trim();
    });
  }

 private:
  // One request, from its arrival to its final reply.
  struct Task {
    std::shared_ptr<Service> service;
    protocol::Request request;
    protocol::Reply reply;
    Cancellation cancellation;  // Shared by the requests of one operation.
  };
  using TaskPtr = std::shared_ptr<Task>;

  struct Operation {
    Cancellation cancellation;
    int tasks = 0;
  };

  int client() const { return group_->size() - 1; }

  TaskPtr Begin(protocol::Request request) {
    const uint64_t id = request.operation();
    std::unique_lock lock(mutex_);
    Operation& operation = operations_[id];
    const bool is_first = operation.tasks++ == 0;
    auto task = std::make_shared<Task>(shared_from_this(), std::move(request), protocol::Reply(),
                                       operation.cancellation);
    lock.unlock();
    if (is_first) {
      // The client hears of an error at once, though a long kernel may delay the final reply.
      task->cancellation.OnCancel([weak = weak_from_this(), id](const absl::Status& reason) {
        const auto self = weak.lock();
        if (self == nullptr) return;
        protocol::Reply notice;
        notice.set_provisional(true);
        self->Reply(id, notice, reason);
        self->group_->AbortStep(id, reason);
      });
    }
    return task;
  }

  void End(Task& task, const absl::Status& status) {
    if (!status.ok()) task.cancellation.Cancel(status);
    const uint64_t id = task.request.operation();
    {
      std::lock_guard lock(mutex_);
      if (--operations_[id].tasks == 0) operations_.erase(id);
    }
    Reply(id, task.reply, task.cancellation.reason());
  }

  void Reply(uint64_t operation, protocol::Reply& reply, const absl::Status& status) {
    reply.set_operation(operation);
    reply.set_code(static_cast<int>(status.code()));
    reply.set_message(status.message());
    reply.set_inherited(absl::IsAborted(status) && status.message().ends_with(kNeverFilled));
    group_->Post(client(), reply.SerializeAsString());
  }

  // After an OK, the task ends by itself.
  absl::Status Start(const TaskPtr& task) {
    switch (task->request.kind_case()) {
      case protocol::Request::kPrepare:
        resources_.loader.Schedule([this, task] { End(*task, Prepare(*task)); });
        return absl::OkStatus();
      case protocol::Request::kVote:
        resources_.loader.Schedule([this, task] { Vote(task); });
        return absl::OkStatus();
      case protocol::Request::kFormTeam:
        return FormTeam(task);
      case protocol::Request::kCompile:
        resources_.loader.Schedule([this, task] { Compile(task); });
        return absl::OkStatus();
      case protocol::Request::kRun:
        return Run(task);
      case protocol::Request::kStore:
        return Store(task);
      case protocol::Request::kForward:
        return Forward(task);
      case protocol::Request::kReport:
        resources_.loader.Schedule([this, task] { End(*task, Report(*task)); });
        return absl::OkStatus();
      default:
        return absl::UnimplementedError("it does not know this request; is it an older release?");
    }
  }

  void Abort(const protocol::Abort& request) {
    const uint64_t id = request.operation();
    absl::Status cause(static_cast<absl::StatusCode>(request.code()), request.message());
    cause.Update(absl::CancelledError("the client aborted the step"));
    std::unique_lock lock(mutex_);
    const auto operation = operations_.find(id);
    if (operation == operations_.end()) {
      lock.unlock();
      return group_->AbortStep(id, cause);  // Offers for it may still be on their way.
    }
    const Cancellation cancellation = operation->second.cancellation;
    lock.unlock();
    cancellation.Cancel(cause);
  }

  // Stages.

  absl::Status Prepare(Task& task) {
    WEFT_RETURN_IF_ERROR(group_->status());
    const protocol::Prepare& request = task.request.prepare();
    WEFT_ASSIGN_OR_RETURN(auto loader,
                          StageLoader::Prepare(resources_, group_, request, task.reply));
    loading_[request.program()] = std::move(loader);
    return absl::OkStatus();
  }

  void Vote(const TaskPtr& task) {
    const protocol::Vote& request = task->request.vote();
    const auto entry = loading_.find(request.program());
    if (entry == loading_.end()) return End(*task, NotPrepared());
    Continue(task, entry->second->Vote(task->request.operation(), request),
             [this, task] { End(*task, absl::OkStatus()); });
  }

  absl::Status FormTeam(const TaskPtr& task) {
    const auto& listed = task->request.form_team().ranks();
    std::vector<int> ranks(listed.begin(), listed.end());
    WEFT_RETURN_IF_ERROR(CheckWorkers(*group_, ranks));
    group_->FormDeviceTeam(std::move(ranks),
                           [this, task](const absl::Status& formed) { End(*task, formed); });
    return absl::OkStatus();
  }

  void Compile(const TaskPtr& task) {
    const protocol::Compile& request = task->request.compile();
    auto entry = loading_.extract(request.program());
    if (entry.empty()) return End(*task, NotPrepared());
    const std::shared_ptr<StageLoader> loader = std::move(entry.mapped());
    const uint64_t operation = task->request.operation();
    Continue(task, loader->ReceiveWeights(operation, request), [=, this] {
      weight_bytes_streamed_ += loader->bytes_streamed();
      Continue(task, loader->ShareWeights(operation), [=, this] { Install(task, loader); });
    });
  }

  void Install(const TaskPtr& task, const std::shared_ptr<StageLoader>& loader) {
    const protocol::Compile& request = task->request.compile();
    const Future<> compiled = loader->Compile(request.optimize(), task->cancellation, task->reply);
    Continue(task, compiled, [=, this, &request] {
      std::shared_ptr<const Stage> stage = loader->Finish();
      // If the client has given up or gone, its Unload or OnEnd has already looked for the stage.
      if (!task->cancellation.is_cancelled() && group_->status().ok()) {
        std::lock_guard lock(mutex_);
        stages_[request.program()].swap(stage);
      }
      End(*task, absl::OkStatus());
    });
  }

  // Runs `next` on the loader's thread once `awaited` has succeeded. If it fails, ends the task.
  void Continue(const TaskPtr& task, const Future<>& awaited, absl::AnyInvocable<void()> next) {
    awaited.OnReady([this, task, next = std::move(next)](const absl::Status& status) mutable {
      resources_.loader.Schedule([this, task, status, next = std::move(next)]() mutable {
        status.ok() ? next() : End(*task, status);
      });
    });
  }

  void Unload(uint64_t program) {
    resources_.loader.Schedule([self = shared_from_this(), program] {
      self->loading_.erase(program);
      std::unique_lock lock(self->mutex_);
      auto stage = self->stages_.extract(program);
      lock.unlock();
      stage = {};
      self->Trim();
    });
  }

  // For the loader's thread, as it may wait for the GPU.
  void Trim() const {
    resources_.memory->Trim();
    if (resources_.device != nullptr) resources_.device->Trim();
  }

  absl::StatusOr<std::shared_ptr<const Stage>> FindStage(uint64_t program) {
    std::lock_guard lock(mutex_);
    const auto stage = stages_.find(program);
    if (stage == stages_.end()) return absl::FailedPreconditionError("the model is not loaded");
    return stage->second;
  }

  // Buffers. One exists from the request that will fill it, so later requests can always name it.

  Promise<Tensor> AddBuffer(uint64_t id) {
    Free(id);
    Promise<Tensor> promise;
    std::lock_guard lock(mutex_);
    buffers_.emplace(id, promise.future());
    return promise;
  }

  Future<Tensor> FindBuffer(uint64_t id) {
    std::lock_guard lock(mutex_);
    const auto buffer = buffers_.find(id);
    if (buffer != buffers_.end()) return buffer->second;
    return Future<Tensor>(absl::FailedPreconditionError("the buffer does not exist"));
  }

  void Free(uint64_t id) {
    decltype(buffers_)::node_type dropped;  // Destroyed after the lock is released.
    std::lock_guard lock(mutex_);
    dropped = buffers_.extract(id);
  }

  absl::Status Store(const TaskPtr& task) {
    const uint64_t buffer = task->request.store().buffer();
    group_->Recv(client(), {task->request.operation(), 0}, {.allocator = resources_.memory},
                 [this, task, buffer,
                  promise = AddBuffer(buffer)](const absl::StatusOr<Tensor>& value) mutable {
                   if (value.ok()) DescribeBuffer(buffer, *value, task->reply);
                   promise.Set(value.ok() ? value : absl::AbortedError(kNeverFilled));
                   End(*task, value.status());
                 });
    return absl::OkStatus();
  }

  absl::Status Forward(const TaskPtr& task) {
    const protocol::Forward& request = task->request.forward();
    WEFT_RETURN_IF_ERROR(CheckPeer(request.rank()));
    // The buffer may wait on a step that is held up, so whichever comes first ends the wait: the
    // buffer, or this operation's cancellation.
    const auto claimed = std::make_shared<std::atomic<bool>>(false);
    task->cancellation.OnCancel(
        [this, claimed, weak = std::weak_ptr(task)](const absl::Status& why) {
          const TaskPtr waiting = weak.lock();
          if (waiting != nullptr && !claimed->exchange(true)) End(*waiting, why);
        });
    FindBuffer(request.buffer())
        .OnReady([this, claimed, task, &request](const absl::StatusOr<Tensor>& value) {
          if (claimed->exchange(true)) return;
          if (!value.ok()) return End(*task, value.status());
          group_->Send(request.rank(), {task->request.operation(), request.key()}, *value,
                       [this, task](const absl::Status& sent) { End(*task, sent); });
        });
    return absl::OkStatus();
  }

  absl::Status CheckPeer(int rank) const {
    if (rank >= 0 && rank < group_->size() && rank != group_->rank()) return absl::OkStatus();
    return InvalidArgument("there is no other member ", rank);
  }

  // Steps.

  Future<Tensor> Receive(uint64_t step, const protocol::Run::Feed& feed, bool to_device) {
    if (feed.has_buffer()) {
      Future<Tensor> buffer = FindBuffer(feed.buffer());
      if (resources_.device == nullptr) return buffer;
      return MoveTo(buffer, to_device ? resources_.device : nullptr, resources_.memory);
    }
    if (absl::Status peer = CheckPeer(feed.rank()); !peer.ok()) return Future<Tensor>(peer);
    Promise<Tensor> promise;
    Future<Tensor> future = promise.future();
    group_->Recv(feed.rank(), {step, feed.key()},
                 {.allocator = resources_.memory, .adopt = !to_device, .to_device = to_device},
                 std::move(promise));
    return future;
  }

  absl::Status Run(const TaskPtr& task) {
    const protocol::Run& run = task->request.run();
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<const Stage> stage, FindStage(run.program()));
    const Program& program = *stage->program;
    if (run.feeds().size() != std::ssize(program.inputs()) ||
        run.output_buffers().size() != std::ssize(program.outputs())) {
      return InvalidArgument("the request does not match the stage's inputs and outputs");
    }
    StepRequest step{
        .id = task->request.operation(),
        .cancellation = task->cancellation,
        .pool = &resources_.compute,
        .team = resources_.team.get(),
        .allocator = resources_.memory.get(),
    };
    for (const auto& allocator : stage->export_allocators) {
      step.export_allocators.push_back(allocator.get());
    }
    for (int i = 0; const Program::Input& input : program.inputs()) {
      step.inputs.push_back(
          Receive(step.id, run.feeds(i++), program.slots()[input.slot].on_device));
    }
    const auto outputs = std::make_shared<std::vector<Promise<Tensor>>>();
    for (const uint64_t buffer : run.output_buffers()) outputs->push_back(AddBuffer(buffer));

    step.on_output = [this, task, outputs](int index, Tensor value) -> absl::Status {
      if (value.storage()->access() == Storage::Access::kAdopted) {
        // A buffer outlives its step, and must not keep a peer's memory pinned.
        WEFT_ASSIGN_OR_RETURN(value, value.Clone(*resources_.memory));
      }
      DescribeBuffer(task->request.run().output_buffers(index), value, task->reply);
      (*outputs)[index].Set(std::move(value));
      return absl::OkStatus();
    };
    step.on_done = [this, task, outputs, stage](const absl::Status& status) {
      for (Promise<Tensor>& output : *outputs) {
        if (output.is_pending()) output.Set(absl::AbortedError(kNeverFilled));
      }
      ++steps_finished_;
      if (stage->device == nullptr || !status.ok()) return End(*task, status);
      // Its kernels have only been queued, and may yet fault.
      WhenCaughtUp(*stage->device, [this, task](const absl::Status& ended) {
        End(*task, Annotate(ended, resources_.device->info().name + " has failed"));
      });
    };
    StartStep(stage->program, std::move(step));
    return absl::OkStatus();
  }

  absl::Status Report(Task& task) {
    protocol::WorkerReport& report = *task.reply.mutable_report();
    const ProcessUsage usage = ReadProcessUsage();
    const MemoryPool::Stats memory = resources_.memory->stats();
    report.set_pid(getpid());
    report.set_compute_threads(resources_.team ? resources_.team->size()
                                               : resources_.compute.size());
    report.set_threads(usage.threads);
    report.set_descriptors(usage.descriptors);
    report.set_rss_bytes(usage.rss_bytes);
    report.set_peak_rss_bytes(usage.peak_rss_bytes);
    report.set_memory_limit(resources_.memory->limit());
    report.set_bytes_in_use(memory.bytes_in_use);
    report.set_fresh_blocks(memory.fresh_blocks);
    report.set_steps_finished(steps_finished_);
    report.set_weight_bytes_streamed(weight_bytes_streamed_);
    if (const std::shared_ptr<Device>& device = resources_.device) {
      // One that has failed is reported by whatever tries to use it.
      const Device::Usage on_device = device->usage().value_or(Device::Usage());
      report.set_device(device->info().name);
      report.set_device_bytes_in_use(on_device.bytes_in_use);
      report.set_device_free_bytes(on_device.free_bytes);
    }
    for (const comm::PeerStats& stats : group_->stats()) {
      protocol::WorkerReport::Peer& peer = *report.add_peers();
      peer.set_rank(stats.rank);
      peer.set_transport(stats.transport);
      peer.set_device_transport(stats.device_transport);
      peer.mutable_rejected()->Add(stats.rejected.begin(), stats.rejected.end());
      peer.set_bytes_sent(stats.bytes_sent);
      peer.set_bytes_copied(stats.bytes_copied + stats.bytes_inline);
      peer.set_bytes_adopted(stats.bytes_adopted);
      peer.set_pins(stats.pins);
    }
    if (const uint64_t program = task.request.report().program(); program != 0) {
      WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<const Stage> stage, FindStage(program));
      for (const auto& [index, traffic] : stage->edges->sent) {
        protocol::WorkerReport::Edge& edge = *report.add_edges();
        edge.set_edge(index);
        edge.set_tensors(traffic.tensors);
        edge.set_bytes(traffic.bytes);
        edge.set_from_device(traffic.from_device);
      }
    }
    std::lock_guard lock(mutex_);
    report.set_resident_buffers(buffers_.size());
    return absl::OkStatus();
  }

  const std::shared_ptr<void> lease_;  // First, so that it is let go last.
  const std::shared_ptr<comm::Group> group_;
  WorkerResources& resources_;
  uint64_t retired_below_ = 0;  // Used by OnMessage alone.
  std::atomic<uint64_t> steps_finished_ = 0;

  // Used by the loader's thread alone.
  std::map<uint64_t, std::unique_ptr<StageLoader>> loading_;
  uint64_t weight_bytes_streamed_ = 0;

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Operation> operations_;
  std::map<uint64_t, std::shared_ptr<const Stage>> stages_;
  std::map<uint64_t, Future<Tensor>> buffers_;
};

}  // namespace

std::shared_ptr<comm::GroupHandler> MakeService(std::shared_ptr<comm::Group> group,
                                                WorkerResources& resources,
                                                std::shared_ptr<void> lease) {
  return std::make_shared<Service>(std::move(group), resources, std::move(lease));
}

}  // namespace weft::internal
