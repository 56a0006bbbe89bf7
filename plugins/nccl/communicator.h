#ifndef PLUGINS_NCCL_COMMUNICATOR_H_
#define PLUGINS_NCCL_COMMUNICATOR_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>

#include "core/transport/sdk/status.h"
#include "plugins/nccl/libraries.h"
#include "plugins/nccl/stream.h"
#include "plugins/nccl/work.h"

struct ncclComm;

namespace weft::plugin::nccl {

// A non-blocking NCCL communicator and its stream.
//
// One thread makes every call, and ends with Abort. Any error is fatal: call only Abort after it.
class Communicator {
 public:
  explicit Communicator(Libraries libraries)
      : libraries_(std::move(libraries)), stream_(*libraries_.cuda) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  // Makes `device` the thread's GPU, and gives its PCI address.
  Status Open(int device, std::string* bus_id) { return stream_.Open(device, bus_id); }

  // One rank makes the id, and all pass it to Start, which returns at once.
  Status MakeId(std::string* id);
  Status Start(std::string_view id, int rank, int ranks);

  // Adds a group, which a later Poll issues. Call it after Start.
  void Enqueue(Work work) { queued_.push_back(std::move(work)); }

  // Issues what it can, and counts the groups that the GPU has finished since the last call. They
  // finish in order. After an error, nothing is known of those that were not counted.
  Status Poll(int* finished);

  // Returns once nothing of NCCL's can touch any memory. It may take seconds.
  void Abort();

 private:
  enum class Pending : uint8_t { kNothing, kStart, kGroup };

  Status Settle();
  Status Issue(const Work& work);
  Status Check(int result, std::string_view what) const;

  const Libraries libraries_;
  int rank_ = 0;
  int ranks_ = 0;
  Stream stream_;  // It has a mark behind each group.
  ncclComm* handle_ = nullptr;

  std::deque<Work> queued_;
  int reached_ = 0;  // Groups that have left the stream, but have not been counted.
  Pending pending_ = Pending::kNothing;  // What NCCL may still be doing on a thread of its own.
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_COMMUNICATOR_H_
