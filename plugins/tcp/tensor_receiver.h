#ifndef PLUGINS_TCP_TENSOR_RECEIVER_H_
#define PLUGINS_TCP_TENSOR_RECEIVER_H_

#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/transport/sdk/transport.h"
#include "plugins/tcp/protocol.h"
#include "plugins/tcp/wire.h"

namespace weft::plugin::tcp {

// Reads the tensors that were requested, straight into their destinations.
//
// Thread-safe. A destination is written only under the lock, by a call that does not wait.
class TensorReceiver {
 public:
  explicit TensorReceiver(Wire& wire) : wire_(wire) {}

  // Takes `done` only if it succeeds. The destination is not empty.
  Status Expect(TransferId id, const TensorView& destination, StatusCallback& done);

  // Reads about a chunk. An error is the connection's.
  Status Pump();

  // Fails what is expected.
  void Close(const Status& cause);

 private:
  struct Transfer {
    std::span<char> unfilled;
    StatusCallback done;
  };
  using Ended = std::vector<std::pair<StatusCallback, Status>>;

  // These need the lock.
  Status Read(Ended& ended);
  Status StartChunk(Ended& ended);
  void End(TransferId id, Status status, Ended& ended);

  Wire& wire_;

  std::mutex mutex_;
  Status closed_;
  std::unordered_map<TransferId, Transfer> transfers_;

  // The chunk that is being read, and the header of the next.
  TransferId current_ = 0;
  std::span<char> bytes_left_;
  ChunkHeader next_{};
  size_t next_read_ = 0;
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_TENSOR_RECEIVER_H_
