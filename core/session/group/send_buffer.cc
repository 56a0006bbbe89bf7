#include "core/session/group/send_buffer.h"

#include "core/base/status.h"
#include "core/base/wait_hook.h"

namespace weft::internal {
namespace {

// About what a queued send takes besides its elements, so that empty tensors are bounded too.
constexpr uint64_t kOverhead = 256;

}  // namespace

bool SendBuffer::Fits(uint64_t bytes) const {
  return used_ == 0 || used_ + bytes + kOverhead <= limit_;
}

SendBuffer::Room SendBuffer::TakeLocked(uint64_t bytes) {
  used_ += bytes + kOverhead;
  return {this, [self = shared_from_this(), bytes](void*) {
            std::lock_guard lock(self->mutex_);
            self->used_ -= bytes + kOverhead;
            self->changed_.notify_all();
          }};
}

SendBuffer::Room SendBuffer::TryTake(uint64_t bytes) {
  std::lock_guard lock(mutex_);
  return Fits(bytes) ? TakeLocked(bytes) : nullptr;
}

absl::StatusOr<SendBuffer::Room> SendBuffer::Take(uint64_t bytes, const Future<>& unless) {
  unless.OnReady([self = shared_from_this()](const absl::Status&) {
    std::lock_guard lock(self->mutex_);
    self->changed_.notify_all();
  });
  Room room;
  const auto wait = [&](absl::Duration slice) {
    std::unique_lock lock(mutex_);
    const bool over = changed_.wait_for(lock, absl::ToChronoNanoseconds(slice),
                                        [&] { return unless.is_ready() || Fits(bytes); });
    if (over && !unless.is_ready()) room = TakeLocked(bytes);
    return over;
  };
  WEFT_RETURN_IF_ERROR(WaitInterruptibly(absl::InfiniteDuration(), wait).status());
  return room;
}

}  // namespace weft::internal
