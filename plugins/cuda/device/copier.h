#ifndef PLUGINS_CUDA_DEVICE_COPIER_H_
#define PLUGINS_CUDA_DEVICE_COPIER_H_

#include <array>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "core/tensor/device.h"
#include "plugins/cuda/device/arena_pool.h"
#include "plugins/cuda/device/context.h"
#include "plugins/cuda/device/poller.h"
#include "plugins/cuda/device/stream.h"

namespace weft::cuda {

// Device::Copy, with a stream for each direction.
//
// CUDA may block on memory that is not pinned, so that is staged: a small copy through a block of
// the pool, and a large one in pieces, by a thread that does nothing else. Thread-safe.
class Copier {
 public:
  struct Request {
    std::byte* to;
    const std::byte* from;
    size_t size;
    Device::Direction direction;
  };

  Copier(Context& context, Poller& poller, ArenaPool& pinned);
  ~Copier();  // Waits for every copy.

  absl::Status Start();

  // `after` may be empty.
  void Copy(const Request& request, const Mark& after, Device::Done done);

 private:
  // The host's side must be pinned.
  void CopyDirectly(const Request& request, const Mark& after, Device::Done done);
  void CopyThrough(std::byte* block, const Request& request, const Mark& after, Device::Done done);
  absl::Status CopyInPieces(const Request& request);
  void RunThread();

  Context& context_;
  Poller& poller_;
  ArenaPool& pinned_;
  std::array<Stream, 3> streams_;  // By direction.
  // The host fills or empties one while the GPU does the other.
  std::array<std::byte*, 2> pieces_ = {};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Request, Device::Done>> large_copies_;
  int unfinished_ = 0;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_COPIER_H_
