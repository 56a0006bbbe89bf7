// What the NCCL double offers beside NCCL's own functions. Link //plugins/nccl/double to call it.
//
// The double is as unhelpful as NCCL is allowed to be:
//   - A send blocks its stream until its receive is posted, and the two are matched by order alone.
//   - A group's transfers run peer by peer, not in the order of the calls.
//   - A non-blocking group reaches its stream only after its communicator has been polled twice.
//   - A rank whose peer dies reports an error, but its kernel runs on until it is aborted.
//   - An aborted kernel scribbles on its outputs after ncclCommAbort has returned, and lets its
//     peer's receive end with no error and the wrong bytes.
//   - Misuse aborts the process, with a message that starts "NCCL double:".
//
// Ranks meet over Unix sockets that are named by the unique id, so they may be threads or
// processes.

#ifndef PLUGINS_NCCL_DOUBLE_CONTROL_H_
#define PLUGINS_NCCL_DOUBLE_CONTROL_H_

#include <nccl.h>

#include <atomic>
#include <cstdint>

#pragma GCC visibility push(default)

namespace weft::nccl_double {

// For this process's communicators on one GPU.
struct Controls {
  // Set by a test.
  std::atomic<ncclResult_t> start_error = ncclSuccess;  // Fails a communicator as it starts.
  std::atomic<ncclResult_t> async_error = ncclSuccess;
  std::atomic<int> calls_until_error = 0;  // If n, the nth operation from now is refused.
  std::atomic<bool> launch_fails = false;  // Stops all kernels, long before the error is reported.
  std::atomic<bool> stalled = false;       // Kernels do not begin.
  std::atomic<bool> corrupts = false;      // Receives get the wrong bytes.

  // Kept by the double.
  std::atomic<int> communicators = 0;  // Now.
  std::atomic<int> kernels = 0;        // On a stream now.
  std::atomic<uint64_t> polls = 0;
  std::atomic<uint64_t> sends = 0;
  std::atomic<uint64_t> collectives = 0;
};

Controls& ControlsOf(int device);

}  // namespace weft::nccl_double

#pragma GCC visibility pop

#endif  // PLUGINS_NCCL_DOUBLE_CONTROL_H_
