#include "core/session/server/service.h"

#include <iterator>
#include <utility>

#include "core/base/size_limits.h"
#include "core/base/status.h"

namespace weft::internal {
namespace {

// An abort's cause is kept until its operation is retired.
constexpr size_t kMaxCauseBytes = 64 * 1024;

absl::Status ShuttingDown() {
  return absl::UnavailableError("it is shutting down, so try again later or on other workers");
}

// An error's message completes the sentence "The request ...".
absl::Status Parse(std::string_view message, uint64_t max_fields, protocol::Request& request) {
  if (message.size() > max_fields) {  // Otherwise it has no room for that many.
    WEFT_RETURN_IF_ERROR(
        CheckFieldCount(message, *protocol::Request::descriptor(), max_fields).status());
  }
  return request.ParseFromString(message) ? absl::OkStatus() : InvalidArgument("does not parse");
}

// Refusing a request would only add to them, so this ends the Group.
void CheckUnretired(comm::Group& group, size_t operations, const ClientLimits& limits) {
  const absl::Status status =
      CheckClientLimit(operations, limits.failed_operations, "failed or unfinished operations");
  if (!status.ok()) group.Close(Annotate(status, group.Describe(group.rank())));
}

}  // namespace

Service::Service(std::shared_ptr<comm::Group> group, WorkerResources& resources,
                 const ServiceFactories& hosted, std::shared_ptr<void> lease)
    : lease_(std::move(lease)),
      group_(tracing::Recorded(std::move(group), recorder_)),
      resources_(resources) {
  for (const auto& [name, make] : hosted) hosted_[name] = make();
}

Service::~Service() {
  hosted_.clear();
  resources_.memory->Trim();
}

void Service::OnMessage(int from, std::string_view message) {
  protocol::Request request;
  const absl::Status parsed = from == client()
                                  ? Parse(message, resources_.limits.request_fields, request)
                                  : InvalidArgument("is not the client's");
  if (!parsed.ok()) {
    return group_->Close(InvalidArgument(group_->Describe(from), " sent a malformed request: it ",
                                         parsed.message()));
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
    case protocol::Request::kInquiry:
      return Answer(request.inquiry());
    case protocol::Request::kIntroduction:
      return Introduce(request.introduction());
    case protocol::Request::kDrained:
      return Dismiss();
    default:
      absl::Status status;
      const TaskPtr task = Begin(std::move(request), message.size(), status);
      if (status.ok()) status = Start(task);
      if (!status.ok()) End(*task, status);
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

void Service::Drain() {
  protocol::Reply notice;
  notice.set_draining(true);
  Reply(/*operation=*/0, notice, ShuttingDown());
}

void Service::Dismiss() { group_->Close(ShuttingDown()); }

Service::TaskPtr Service::Begin(protocol::Request request, size_t bytes, absl::Status& admission) {
  const uint64_t id = request.operation();
  const Clock::time_point arrival = Clock::now();
  std::unique_lock lock(mutex_);
  const auto [entry, is_first] = operations_.try_emplace(id);
  Operation& operation = entry->second;
  if (operation.tasks++ == 0) {
    operation.arrival = arrival;
    operation.kind = request.kind_case();
  }
  operation.runs += request.has_run() ? 1 : 0;
  admission = quota_.Add(request, bytes, buffers_.size());
  const size_t remembered = operations_.size();
  auto task = std::make_shared<Task>(shared_from_this(), std::move(request), protocol::Reply(),
                                     operation.cancellation, bytes, arrival);
  lock.unlock();
  CheckUnretired(*group_, remembered, resources_.limits);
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
    case protocol::Request::kTrace:
      Trace(task);
      return absl::OkStatus();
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
  const bool is_run = task.request.has_run();
  if (is_run && task.cancellation.is_cancelled()) {
    resources_.steps.AddFailure();
  } else if (is_run) {
    resources_.steps.AddSuccess(Clock::now() - task.arrival);
  }
  {
    std::lock_guard lock(mutex_);
    quota_.Remove(task.request.kind_case(), task.bytes);
    Operation& operation = operations_[id];
    operation.runs -= is_run ? 1 : 0;
    if (--operation.tasks == 0 && !task.cancellation.is_cancelled()) operations_.erase(id);
  }
  task.reply.set_part(task.request.part());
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
  absl::Status cause(static_cast<absl::StatusCode>(request.code()),
                     std::string_view(request.message()).substr(0, kMaxCauseBytes));
  cause.Update(absl::CancelledError("the client aborted the step"));
  std::unique_lock lock(mutex_);
  const auto operation = operations_.find(id);
  if (operation == operations_.end()) {
    lock.unlock();
    if (id >= retired_below_) aborted_.insert(id);
    CheckUnretired(*group_, aborted_.size(), resources_.limits);
    return group_->AbortStep(id, cause);  // Offers for it may still be on their way.
  }
  const Cancellation cancellation = operation->second.cancellation;
  lock.unlock();
  cancellation.Cancel(cause);
}

void Service::RetireBelow(uint64_t operation) {
  group_->RetireStepsBelow(retired_below_ = operation);
  aborted_.erase(aborted_.begin(), aborted_.lower_bound(operation));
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

void Service::Introduce(const protocol::Introduction& introduction) {
  const std::lock_guard lock(mutex_);
  client_id_ = introduction.id();
  client_name_ = Printable(introduction.name());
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
