#ifndef PLUGINS_NCCL_STREAM_H_
#define PLUGINS_NCCL_STREAM_H_

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/nccl/libraries.h"

struct CUevent_st;
struct CUstream_st;

namespace weft::plugin::nccl {

// A CUDA stream whose progress is polled, for one thread. Waiting on it could take for ever, since
// an NCCL kernel does not end when its peer does.
class Stream {
 public:
  explicit Stream(const cuda::RuntimeApi& cuda) : cuda_(cuda) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Makes `device` the thread's GPU, and gives its PCI address.
  Status Open(int device, std::string* bus_id);
  // Waits until the stream is empty, and frees it. Call it last, on the same thread.
  void Close();

  CUstream_st* handle() const { return handle_; }

  // Puts a mark behind all that the stream has been given.
  Status Mark();
  // Counts the marks that have been reached since the last call.
  Status Poll(int* reached);
  size_t marks_ahead() const { return marks_.size(); }

 private:
  Status Check(int error, std::string_view what) const;

  const cuda::RuntimeApi& cuda_;
  CUstream_st* handle_ = nullptr;
  std::deque<CUevent_st*> marks_;
  std::vector<CUevent_st*> spare_events_;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_STREAM_H_
