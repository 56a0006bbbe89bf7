// The state behind the CUDA double: its GPUs, their memory and their streams.

#ifndef PLUGINS_CUDA_DOUBLE_MACHINE_H_
#define PLUGINS_CUDA_DOUBLE_MACHINE_H_

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "plugins/cuda/double/control.h"

namespace weft::cuda_double {

// Ends the process, for a call that is wrong or that real CUDA would punish only now and then.
[[noreturn]] void Misuse(const std::string& what);
inline void Require(bool condition, const char* what) {
  if (!condition) Misuse(what);
}

// A GPU's memory. Its addresses are mapped to nothing, and their bytes lie kSpan further on.
class Memory {
 public:
  static constexpr size_t kSpan = size_t{16} << 30;

  struct Allocation {
    size_t size = 0;
    bool is_synchronous = false;
  };

  Memory();

  bool Contains(const void* data) const {
    return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(base_) < kSpan;
  }

  // Null if no range is free.
  void* Allocate(size_t size);
  size_t Free(void* data);
  // Null unless one allocation holds all of it.
  Allocation* Find(const void* data, size_t size);

 private:
  std::byte* base_;
  std::map<const std::byte*, Allocation> allocations_;
};

struct Stream {
  int device = 0;
  std::deque<std::function<void()>> queue;
  uint64_t queued = 0;
  uint64_t finished = 0;
  bool is_destroyed = false;
  std::condition_variable changed;
};

// A point in a stream. With no stream, it has been reached.
struct Point {
  static Point EndOf(const std::shared_ptr<Stream>& stream) { return {stream, stream->queued}; }

  bool is_reached() const { return stream == nullptr || stream->finished >= position; }
  void Await(std::unique_lock<std::mutex>& lock) const {
    if (stream != nullptr) stream->changed.wait(lock, [this] { return is_reached(); });
  }

  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

struct Event {
  int device = 0;
  Point point;
};

struct Gpu {
  Memory memory;
  uint64_t capacity = 0;
  cudaError_t sticky_error = cudaSuccess;
  Counts counts;
};

// Never destroyed. Its members need `mutex`, but for the number and addresses of the GPUs.
struct Machine {
  static Machine& Get();

  // The calling thread's GPU, which it must have chosen.
  int Current() const;

  // These abort for a handle that is null or has been destroyed.
  const std::shared_ptr<Stream>& StreamOf(cudaStream_t handle);
  Event& EventOf(cudaEvent_t handle);

  // The same, for a stream that must be on the calling thread's GPU.
  const std::shared_ptr<Stream>& CurrentStream(cudaStream_t handle);

  cudaStream_t StartStream(int device);
  // Unless the GPU has failed, whose error it returns.
  cudaError_t Enqueue(Stream& stream, std::function<void()> work);
  // Waits for all that the GPU's streams have been given.
  void Synchronize(int device, std::unique_lock<std::mutex>& lock);

  // The bytes of memory that is on `device`.
  std::byte* Reveal(int device, const void* data, size_t size);

  struct Pinned {
    size_t size;
    int device;
  };

  std::mutex mutex;
  std::deque<Gpu> gpus;
  std::map<cudaStream_t, std::shared_ptr<Stream>> streams;
  std::map<cudaEvent_t, Event> events;
  std::map<const std::byte*, Pinned> pinned;
  uintptr_t last_handle = 0x1000;  // Handles are never used again, so a stale one is caught.
  int64_t lateness_us = 0;
};

// What cudaSetDevice chose on this thread, or -1.
extern thread_local int current_device;

}  // namespace weft::cuda_double

#endif  // PLUGINS_CUDA_DOUBLE_MACHINE_H_
