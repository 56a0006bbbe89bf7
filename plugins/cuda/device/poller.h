#ifndef PLUGINS_CUDA_DEVICE_POLLER_H_
#define PLUGINS_CUDA_DEVICE_POLLER_H_

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/tensor/device.h"
#include "plugins/cuda/device/context.h"
#include "plugins/cuda/device/stream.h"

namespace weft::cuda {

// The thread that learns when marks are reached. It polls, because CUDA never runs a host function
// after a fault, and a callback would be lost. With nothing to wait for, it sleeps. Thread-safe.
class Poller {
 public:
  explicit Poller(Context& context);
  ~Poller();  // Waits for every callback.

  // Calls `done` on the polling thread, with the device's status. An empty mark has been reached.
  void WhenReached(const Mark& mark, Device::Done done);

 private:
  struct Wait {
    Mark mark;
    Device::Done done;
  };

  void Run();
  // Returns whether any wait ended.
  bool Poll();
  bool IsReached(const Mark& mark);

  Context& context_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Wait> arrivals_;
  bool is_stopping_ = false;

  // Only the thread uses this. It need query only the first of each stream.
  std::map<const Stream*, std::multimap<uint64_t, Wait>> waits_;
  std::thread thread_;
};

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_DEVICE_POLLER_H_
