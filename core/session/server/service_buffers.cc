// A Service's requests that fill, send and free buffers.

#include <utility>

#include "core/base/status.h"
#include "core/session/server/service.h"
#include "core/session/server/slicing.h"

namespace weft::internal {

void Service::DescribeBuffer(uint64_t buffer, const Tensor& value, protocol::Reply& reply) {
  protocol::BufferType& type = *reply.add_buffers();
  type.set_buffer(buffer);
  type.set_dtype(static_cast<int>(value.dtype()));
  type.mutable_shape()->Add(value.shape().begin(), value.shape().end());
}

Promise<Tensor> Service::AddBuffer(uint64_t id) {
  Free(id);
  Promise<Tensor> promise;
  std::lock_guard lock(mutex_);
  buffers_.emplace(id, promise.future());
  return promise;
}

Future<Tensor> Service::FindBuffer(uint64_t id) {
  std::lock_guard lock(mutex_);
  const auto buffer = buffers_.find(id);
  if (buffer != buffers_.end()) return buffer->second;
  return Future<Tensor>(absl::FailedPreconditionError("the buffer does not exist"));
}

void Service::Free(uint64_t id) {
  decltype(buffers_)::node_type dropped;  // Destroyed after the lock is released.
  std::lock_guard lock(mutex_);
  dropped = buffers_.extract(id);
}

Future<Tensor> Service::AwaitBuffer(const TaskPtr& task, uint64_t id) {
  // The buffer may wait on a step that is held up.
  struct Race {
    void Finish(const absl::StatusOr<Tensor>& value) {
      if (!is_over.exchange(true)) result.Set(value);
    }
    std::atomic<bool> is_over = false;
    Promise<Tensor> result;
  };
  const auto race = std::make_shared<Race>();
  Future<Tensor> result = race->result.future();
  task->cancellation.OnCancel([race](const absl::Status& why) { race->Finish(why); });
  FindBuffer(id).OnReady([race](const absl::StatusOr<Tensor>& value) { race->Finish(value); });
  return result;
}

absl::AnyInvocable<void(const absl::StatusOr<Tensor>&)> Service::Filler(const TaskPtr& task,
                                                                        uint64_t id) {
  return [this, task, id, promise = AddBuffer(id)](const absl::StatusOr<Tensor>& value) mutable {
    if (value.ok()) DescribeBuffer(id, *value, task->reply);
    promise.Set(value.ok() ? value : absl::AbortedError(kNeverFilled));
    End(*task, value.status());
  };
}

absl::Status Service::Store(const TaskPtr& task) {
  const protocol::Store& request = task->request.store();
  const int sender = request.has_rank() ? request.rank() : client();
  WEFT_RETURN_IF_ERROR(CheckPeer(sender));
  const bool to_device = request.to_device() && resources_.device != nullptr;
  group_->Recv(sender, {task->request.operation(), 0},
               {.allocator = resources_.memory, .to_device = to_device},
               Filler(task, request.buffer()));
  return absl::OkStatus();
}

absl::Status Service::Forward(const TaskPtr& task) {
  const protocol::Forward& request = task->request.forward();
  WEFT_RETURN_IF_ERROR(CheckPeer(request.rank()));
  if (recorder_->is_on()) {
    recorder_->NameAfterBuffer({task->request.operation(), request.key()}, request.buffer());
  }
  AwaitBuffer(task, request.buffer())
      .OnReady([this, task, &request](const absl::StatusOr<Tensor>& value) {
        if (!value.ok()) return End(*task, value.status());
        group_->Send(request.rank(), {task->request.operation(), request.key()}, *value,
                     [this, task](const absl::Status& sent) { End(*task, sent); });
      });
  return absl::OkStatus();
}

absl::Status Service::Slice(const TaskPtr& task) {
  const protocol::Slice& request = task->request.slice();
  // First, or a request that names one buffer twice would wait for itself.
  const Future<Tensor> source = AwaitBuffer(task, request.source());
  source.OnReady([this, task, &request, fill = Filler(task, request.buffer())](
                     const absl::StatusOr<Tensor>& value) mutable {
    if (!value.ok()) return fill(value);
    SliceTensor(resources_, *value, request, task->cancellation).OnReady(std::move(fill));
  });
  return absl::OkStatus();
}

}  // namespace weft::internal
