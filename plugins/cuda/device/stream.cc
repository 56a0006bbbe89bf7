#include "plugins/cuda/device/stream.h"

#include "core/base/status.h"

namespace weft::cuda {

Stream::~Stream() {
  if (handle_ == nullptr) return;
  context_.Release(context_.api().cudaStreamSynchronize, handle_);
  for (cudaEvent_t event : spare_events_) context_.Release(context_.api().cudaEventDestroy, event);
  context_.Release(context_.api().cudaStreamDestroy, handle_);
}

absl::Status Stream::Start() {
  return context_.Call("creating a stream", context_.api().cudaStreamCreateWithFlags, &handle_,
                       cudaStreamNonBlocking);
}

absl::StatusOr<Mark> Stream::Record() {
  Mark mark = {this};
  if (const std::lock_guard lock(spare_mutex_); !spare_events_.empty()) {
    mark.event = spare_events_.back();
    spare_events_.pop_back();
  }
  if (mark.event == nullptr) {
    WEFT_RETURN_IF_ERROR(context_.Call("creating an event", context_.api().cudaEventCreateWithFlags,
                                       &mark.event, cudaEventDisableTiming));
  }
  const std::lock_guard lock(order_mutex_);
  mark.number = ++last_number_;
  absl::Status status =
      context_.Call("recording an event", context_.api().cudaEventRecord, mark.event, handle_);
  if (status.ok()) return mark;
  Recycle(mark);
  return status;
}

void Stream::Recycle(const Mark& mark) {
  const std::lock_guard lock(spare_mutex_);
  spare_events_.push_back(mark.event);
}

}  // namespace weft::cuda
