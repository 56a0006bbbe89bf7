#ifndef EXAMPLES_TRANSPORT_CONNECTION_H_
#define EXAMPLES_TRANSPORT_CONNECTION_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "core/transport/sdk/drain.h"
#include "core/transport/sdk/transport.h"

namespace example {

namespace sdk = weft::plugin;

inline constexpr uint64_t kMaxChunkBytes = 64 * 1024;

// One peer, reached through a Unix datagram socket, which is reliable and keeps packets in order.
// The receiver requests a tensor, and the sender replies with chunks.
//
// Two habits keep the contract's promises:
// - The host's memory is touched only under the lock, by calls that cannot block. So once a tensor
//   has been taken out of its table, nothing is using it, and its `done` may fire.
// - A `done` is called only after the lock has been released, as it may call back in.
class Connection {
 public:
  // What a transport's connections share.
  struct Context {
    sdk::Environment& environment;
    int epoll;             // Where the socket is watched, with the peer's id as its data.
    uint64_t chunk_bytes;  // At most kMaxChunkBytes.
  };

  // Disconnect is done when the last copy of `drain` has gone.
  Connection(const Context& context, const sdk::PeerInfo& peer, std::shared_ptr<sdk::Drain> drain);

  // Binds the socket to `name`. Once both sides have, each calls Greet with the other's name.
  // `connected` fires when the twin's greeting has come. Returns false if it has failed already.
  bool Open(const std::string& name, sdk::StatusCallback connected);
  void Greet(std::string_view twin_suffix);

  // False if the connection has been closed.
  bool Offer(sdk::TransferId id, sdk::TensorView source);
  void Withdraw(sdk::TransferId id);
  void Fetch(sdk::TransferId id, sdk::TensorView destination, sdk::StatusCallback done);

  // Sends one packet and receives one, as far as the socket allows.
  void Pump();

  // Fails what is pending, and forgets every source.
  void Close();

 private:
  enum class Type : uint64_t { kGreeting, kRequest, kChunk, kRefusal };
  struct Header {
    Type type;
    sdk::TransferId id;
    uint64_t size;  // Of the whole tensor.
  };
  // A packet that waits for room in the socket. A kChunk stands for all of a tensor's chunks.
  struct Outgoing {
    Header header;
    uint64_t sent = 0;
  };
  struct Incoming {
    sdk::TensorView destination;
    sdk::StatusCallback done;
    uint64_t received = 0;
  };
  // A `done` that is due, once the lock has been released.
  struct Completion {
    sdk::StatusCallback done;
    sdk::Status status;
  };

  // These need the lock. An error means that the connection is broken.
  sdk::Status SendPacket();
  sdk::Status ReceivePacket(Completion& completion);
  sdk::Status Handle(const Header& header, std::string_view payload, Completion& completion);
  void Enqueue(const Header& header);
  void Watch(int operation);
  sdk::StatusCallback BeforeDisconnect(sdk::StatusCallback done) const;

  void Break(const sdk::Status& cause);

  const Context context_;
  const sdk::PeerId peer_;
  const std::string twin_endpoint_;
  const std::string secret_;

  std::mutex mutex_;
  std::shared_ptr<sdk::Drain> drain_;  // Null once closed.
  int socket_ = -1;
  std::string twin_name_;          // Empty before Greet.
  sdk::StatusCallback connected_;  // Empty once it is due.
  std::deque<Outgoing> outgoing_;
  std::map<sdk::TransferId, sdk::TensorView> sources_;
  std::map<sdk::TransferId, Incoming> incoming_;
  std::vector<char> payload_ = std::vector<char>(kMaxChunkBytes);
};

}  // namespace example

#endif  // EXAMPLES_TRANSPORT_CONNECTION_H_
