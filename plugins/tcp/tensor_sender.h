#ifndef PLUGINS_TCP_TENSOR_SENDER_H_
#define PLUGINS_TCP_TENSOR_SENDER_H_

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/transport/sdk/transport.h"
#include "plugins/tcp/protocol.h"
#include "plugins/tcp/wire.h"

namespace weft::plugin::tcp {

// Writes the tensors that the peer requests, straight from their memory. A few take turns by the
// chunk, so a small one does not wait for the whole of a large one.
//
// Thread-safe. A source is read only under the lock, by a call that does not wait, so Release and
// Close need wait for nothing else.
class TensorSender {
 public:
  explicit TensorSender(Wire& wire) : wire_(wire) {}

  Status Export(TransferId id, const TensorView& source);
  void Release(TransferId id);
  void Close(const Status& cause);

  // An error from these two is the connection's.
  Status OnRequest(const Ticket& ticket);
  // Writes about a chunk, and leaves the wire awaiting room if there is more.
  Status Pump();

 private:
  struct Source {
    std::string_view unsent;
    bool is_requested = false;
  };
  struct Turn {
    TransferId id;
    bool is_refused;
  };

  void StartChunk();

  Wire& wire_;

  std::mutex mutex_;
  Status closed_;
  std::unordered_map<TransferId, Source> sources_;
  std::deque<Turn> turns_;

  // The chunk that is being written, and what is left of it.
  ChunkHeader header_{};
  std::string_view header_left_;
  std::string_view bytes_left_;
  std::string rescued_;  // Holds those bytes, if their source was released meanwhile.
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_TENSOR_SENDER_H_
