// A Service's requests that load and unload stages.

#include <utility>

#include "core/base/status.h"
#include "core/session/server/service.h"

namespace weft::internal {
namespace {

absl::Status NotPrepared() { return InvalidArgument("the stage has not been prepared"); }

}  // namespace

absl::Status Service::Prepare(Task& task) {
  WEFT_RETURN_IF_ERROR(group_->status());
  const protocol::Prepare& request = task.request.prepare();
  std::unique_lock lock(mutex_);
  const size_t programs = stages_.size() + loading_.size();
  lock.unlock();
  WEFT_RETURN_IF_ERROR(
      CheckClientLimit(programs + 1, resources_.limits.programs, "loaded programs"));
  KernelRegistry kernels = *resources_.kernels;
  for (const auto& [name, hosted] : hosted_) hosted->AddKernels(kernels);
  WEFT_ASSIGN_OR_RETURN(auto loader, StageLoader::Prepare(resources_, group_, std::move(kernels),
                                                          request, task.reply));
  loading_[request.program()] = std::move(loader);
  return absl::OkStatus();
}

void Service::Vote(const TaskPtr& task) {
  const protocol::Vote& request = task->request.vote();
  const auto entry = loading_.find(request.program());
  if (entry == loading_.end()) return End(*task, NotPrepared());
  Continue(task, entry->second->Vote(task->request.operation(), request),
           [this, task] { End(*task, absl::OkStatus()); });
}

absl::Status Service::FormTeam(const TaskPtr& task) {
  const auto& listed = task->request.form_team().ranks();
  std::vector<int> ranks(listed.begin(), listed.end());
  WEFT_RETURN_IF_ERROR(CheckWorkers(*group_, ranks));
  group_->FormDeviceTeam(std::move(ranks),
                         [this, task](const absl::Status& formed) { End(*task, formed); });
  return absl::OkStatus();
}

void Service::Compile(const TaskPtr& task) {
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

void Service::Install(const TaskPtr& task, const std::shared_ptr<StageLoader>& loader) {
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

void Service::Continue(const TaskPtr& task, const Future<>& awaited,
                       absl::AnyInvocable<void()> next) {
  awaited.OnReady([this, task, next = std::move(next)](const absl::Status& status) mutable {
    resources_.loader.Schedule([this, task, status, next = std::move(next)]() mutable {
      status.ok() ? next() : End(*task, status);
    });
  });
}

void Service::Unload(uint64_t program) {
  protocol::Request request;
  request.set_unload_program(program);
  std::unique_lock lock(mutex_);
  const absl::Status admission = quota_.Add(request, /*bytes=*/0, /*buffers=*/0);
  lock.unlock();
  // It has no reply that could refuse it.
  if (!admission.ok()) return group_->Close(Annotate(admission, group_->Describe(group_->rank())));
  resources_.loader.Schedule([self = shared_from_this(), program] {
    self->loading_.erase(program);
    std::unique_lock lock(self->mutex_);
    auto stage = self->stages_.extract(program);
    self->quota_.Remove(protocol::Request::kUnloadProgram, /*bytes=*/0);
    lock.unlock();
    stage = {};
    self->Trim();
  });
}

void Service::Trim() const {
  resources_.memory->Trim();
  if (resources_.device != nullptr) resources_.device->Trim();
}

absl::StatusOr<std::shared_ptr<const Stage>> Service::FindStage(uint64_t program) {
  std::lock_guard lock(mutex_);
  const auto stage = stages_.find(program);
  if (stage == stages_.end()) return absl::FailedPreconditionError(kNotLoaded);
  return stage->second;
}

}  // namespace weft::internal
