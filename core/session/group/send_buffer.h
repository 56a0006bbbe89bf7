#ifndef CORE_SESSION_GROUP_SEND_BUFFER_H_
#define CORE_SESSION_GROUP_SEND_BUFFER_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "core/base/future.h"

namespace weft::internal {

// Bounds the copies that Send holds for receives that have not started. Thread-safe.
class SendBuffer : public std::enable_shared_from_this<SendBuffer> {
 public:
  // Holds its bytes until its last copy is destroyed.
  using Room = std::shared_ptr<void>;

  explicit SendBuffer(uint64_t limit) : limit_(limit) {}

  // Null unless there is room now. An empty buffer has room for anything.
  Room TryTake(uint64_t bytes);
  // Waits for room, and is null if `unless` becomes ready first. Cancelled if it is interrupted.
  absl::StatusOr<Room> Take(uint64_t bytes, const Future<>& unless);

 private:
  // These need the lock.
  bool Fits(uint64_t bytes) const;
  Room TakeLocked(uint64_t bytes);

  const uint64_t limit_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t used_ = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_SEND_BUFFER_H_
