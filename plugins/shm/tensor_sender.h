#ifndef PLUGINS_SHM_TENSOR_SENDER_H_
#define PLUGINS_SHM_TENSOR_SENDER_H_

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/base/copy.h"
#include "core/transport/sdk/transport.h"
#include "plugins/shm/arena_pool.h"
#include "plugins/shm/channel.h"
#include "plugins/shm/services.h"

namespace weft::plugin::shm {

// The tensors that one peer may fetch from us. It reads those in arenas by itself. It requests the
// others, which are then copied into the tensor ring chunk by chunk, as it makes room.
//
// Thread-safe.
class TensorSender {
 public:
  TensorSender(Channel& channel, ArenaPool& pool, Services& services)
      : channel_(channel), pool_(pool), services_(services), ring_(channel.tensor_writer()) {}

  void Export(TransferId id, TensorView source, OptionsCallback done);
  void Release(TransferId id, StatusCallback done);

  // Has the peer unmap an arena, if it was ever told of it.
  void OnArenaDropped(uint64_t arena);

  // For the polling thread: a request came, or the ring is due.
  void OnRequest(const Request& request);
  void Resume();

  // Forgets every tensor, and retires the arenas that they are in.
  void Close(const Status& cause);

 private:
  struct Source {
    const std::byte* data = nullptr;
    uint64_t size = 0;
    uint64_t arena = 0;  // Set if the peer was told to read it there.
    bool requested = false;
  };
  struct Reply {
    TransferId id;
    uint64_t offset;
    bool refused;
  };

  Status Register(const TensorView& source, Location* location);
  void Pump(Pace pace);
  void Write(std::byte* slot, const Source* source, size_t size,
             std::unique_lock<std::mutex>& lock);

  Channel& channel_;
  ArenaPool& pool_;
  Services& services_;
  RingWriter& ring_;  // Belongs to the thread that pumps.
  HandoverCopier copier_;

  std::mutex mutex_;
  std::unordered_map<TransferId, Source> sources_;
  std::unordered_set<uint64_t> announced_arenas_;
  std::deque<Reply> replies_;
  bool pumping_ = false;
  std::optional<TransferId> being_read_;
  std::vector<StatusCallback> releases_;  // Of the source that is being read.
  Status closed_;
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_TENSOR_SENDER_H_
