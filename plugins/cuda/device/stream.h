#ifndef PLUGINS_CUDA_DEVICE_STREAM_H_
#define PLUGINS_CUDA_DEVICE_STREAM_H_

#include <cstdint>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/cuda/device/context.h"

namespace weft::cuda {

class Stream;

// A point in a stream. A stream's marks are reached in the order of their numbers.
struct Mark {
  const Stream* stream = nullptr;
  uint64_t number = 0;
  cudaEvent_t event = nullptr;
};

// A non-blocking stream, and a pool of events for it. Thread-safe.
class Stream {
 public:
  explicit Stream(Context& context) : context_(context) {}
  ~Stream();  // Waits for its work. Every mark must have been recycled.
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  absl::Status Start();

  cudaStream_t handle() const { return handle_; }

  // Marks the end of what it has been given so far.
  absl::StatusOr<Mark> Record();
  // Makes no call to CUDA.
  void Recycle(const Mark& mark);

 private:
  Context& context_;
  cudaStream_t handle_ = nullptr;

  std::mutex order_mutex_;  // Held across a recording, which can block when the stream is full.
  uint64_t last_number_ = 0;

  std::mutex spare_mutex_;
  std::vector<cudaEvent_t> spare_events_;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_STREAM_H_
