#include "core/session/server/service.h"

#include <iterator>
#include <utility>

#include "core/base/status.h"

namespace weft::internal {

Service::Service(std::shared_ptr<comm::Group> group, WorkerResources& resources,
                 const ServiceFactories& hosted, std::shared_ptr<void> lease)
    : lease_(std::move(lease)), group_(std::move(group)), resources_(resources) {
  for (const auto& [name, make] : hosted) hosted_[name] = make();
}

Service::~Service() {
  hosted_.clear();
  resources_.memory->Trim();
}

void Service::OnMessage(int from, std::string_view message) {
  protocol::Request request;
  if (from != client() || !request.ParseFromString(message)) {
    return group_->Close(InvalidArgument(group_->Describe(from), " sent a malformed request"));
  }
  if (request.retired_below() > retired_below_) RetireBelow(request.retired_below());
  switch (request.kind_case()) {
    case protocol::Request::kAbort:
      return Abort(request.abort());
    case protocol::Request::kUnloadProgram:
      return Unload(request.unload_program());
    case protocol::Request::kFreeBuffer:
      return Free(request.free_buffer());
    case protocol::Request::kTell:
      return Tell(request.tell());
    default:
      const TaskPtr task = Begin(std::move(request));
      if (absl::Status started = Start(task); !started.ok()) End(*task, started);
  }
}

void Service::OnEnd(const absl::Status& cause) {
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

Service::TaskPtr Service::Begin(protocol::Request request) {
  const uint64_t id = request.operation();
  std::unique_lock lock(mutex_);
  const auto [entry, is_first] = operations_.try_emplace(id);
  Operation& operation = entry->second;
  ++operation.tasks;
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

absl::Status Service::Start(const TaskPtr& task) {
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
    case protocol::Request::kSlice:
      return Slice(task);
    case protocol::Request::kReport:
      resources_.loader.Schedule([this, task] { End(*task, Report(*task)); });
      return absl::OkStatus();
    default:
      return absl::UnimplementedError("it does not know this request; is it an older release?");
  }
}

void Service::End(Task& task, const absl::Status& status) {
  if (!status.ok()) task.cancellation.Cancel(status);
  const uint64_t id = task.request.operation();
  {
    std::lock_guard lock(mutex_);
    if (--operations_[id].tasks == 0 && !task.cancellation.is_cancelled()) operations_.erase(id);
  }
  Reply(id, task.reply, task.cancellation.reason());
}

void Service::Reply(uint64_t operation, protocol::Reply& reply, const absl::Status& status) {
  reply.set_operation(operation);
  reply.set_code(static_cast<int>(status.code()));
  reply.set_message(status.message());
  reply.set_inherited(absl::IsAborted(status) && status.message().ends_with(kNeverFilled));
  group_->Post(client(), reply.SerializeAsString());
}

void Service::Abort(const protocol::Abort& request) {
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

void Service::RetireBelow(uint64_t operation) {
  group_->RetireStepsBelow(retired_below_ = operation);
  std::lock_guard lock(mutex_);
  for (auto entry = operations_.begin(); entry != operations_.end() && entry->first < operation;) {
    entry = entry->second.tasks == 0 ? operations_.erase(entry) : std::next(entry);
  }
}

void Service::Tell(const protocol::ServiceMessage& message) {
  const absl::StatusOr<HostedService*> hosted = FindHosted(message.service());
  const absl::Status status = hosted.ok() ? (*hosted)->OnRequest(message.body()) : hosted.status();
  if (!status.ok()) group_->Close(Annotate(status, group_->Describe(group_->rank())));
}

absl::StatusOr<HostedService*> Service::FindHosted(const std::string& name) const {
  const auto hosted = hosted_.find(name);
  if (hosted != hosted_.end()) return hosted->second.get();
  return absl::UnimplementedError(absl::StrCat("it hosts no service called \"", name, "\""));
}

absl::Status Service::CheckPeer(int rank) const {
  if (rank >= 0 && rank < group_->size() && rank != group_->rank()) return absl::OkStatus();
  return InvalidArgument("there is no other member ", rank);
}

}  // namespace weft::internal
