#ifndef PLUGINS_GRPC_CONNECTION_H_
#define PLUGINS_GRPC_CONNECTION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "core/transport/sdk/drain.h"
#include "core/transport/sdk/transport.h"
#include "plugins/grpc/message_queue.h"
#include "plugins/grpc/network.h"
#include "plugins/grpc/transfers.h"

namespace weft::plugin::rpc {

// One end of a pair: its link stream and its bulk stream. If either breaks, both do. Thread-safe.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // `drain` is held for the connection's life, which the streams prolong while they call into it.
  Connection(Environment& environment, PeerId peer, std::shared_ptr<Drain> drain);

  // `done` fires when both streams are open at both ends. Call it first.
  void WhenConnected(StatusCallback done);
  // The side that dialled opens the streams, and the other accepts each as it arrives.
  void Dial(Network& network, const HostPort& address, StreamKind kind, std::string proof);
  void Accept(StreamKind kind, const std::shared_ptr<Stream>& stream);

  void Send(std::string_view message);
  void Fetch(TransferId id, TensorView destination, TransportOptions options, StatusCallback done);
  Transfers& transfers() { return transfers_; }

  void Close();
  bool closed() const { return closed_; }

 private:
  struct Lane final : Stream::Handler {
    Lane(Connection& owner, StreamKind kind) : owner(owner), kind(kind) {}
    void OnWelcome() override;
    Status OnMessage(Incoming& message) override;
    void Produce(Outgoing& message) override;
    void OnClosed(const Status& cause) override { owner.Fail(cause); }
    void Flush();

    Connection& owner;
    const StreamKind kind;
    // Guarded by the owner's mutex.
    std::shared_ptr<Stream> stream;
    bool open = false;
  };

  Lane& lane(StreamKind kind) { return kind == StreamKind::kLink ? link_ : bulk_; }
  // False if the lane is taken or the connection has failed.
  bool Start(Lane& lane, const std::shared_ptr<Stream>& stream);
  void Fail(const Status& cause);

  Environment& environment_;
  const PeerId peer_;
  Transfers transfers_;
  MessageQueue messages_;
  std::atomic<bool> closed_ = false;

  std::mutex mutex_;
  StatusCallback connected_;
  Status failure_;
  Lane link_{*this, StreamKind::kLink};
  Lane bulk_{*this, StreamKind::kBulk};
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_CONNECTION_H_
