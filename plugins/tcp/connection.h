#ifndef PLUGINS_TCP_CONNECTION_H_
#define PLUGINS_TCP_CONNECTION_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/transport/sdk/drain.h"
#include "core/transport/sdk/transport.h"
#include "plugins/tcp/handshake.h"
#include "plugins/tcp/link.h"
#include "plugins/tcp/tensor_receiver.h"
#include "plugins/tcp/tensor_sender.h"

namespace weft::plugin::tcp {

// What a transport's connections share.
struct Shared {
  Environment& environment;
  Premises premises;
  int keepalive_seconds = 0;
  Poller poller;
  std::atomic<int> connections = 0;
};

// Everything to do with one peer, from Connect on. Whatever works on it holds a reference, so its
// destruction, which lets go of the Drain, proves that nothing is still under way.
//
// Thread-safe, but OnReady is for the polling thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // The Poller's tags name a peer, and one of its lanes or its handshake.
  static constexpr uint64_t kTagsPerPeer = kLanes + 1;

  Connection(PeerId peer, Shared& shared, std::shared_ptr<Drain> drain, StatusCallback connected);
  ~Connection();

  void Start(const PeerInfo& peer);
  void OnTwinMessage(std::string_view message);
  void OnReady(uint64_t tag);

  void SendMessage(std::string_view message);
  Status Export(TransferId id, const TensorView& source);
  void Fetch(TransferId id, const TensorView& destination, TransportOptions options,
             StatusCallback done);
  void Release(TransferId id);

  void Close() { End({Code::kCancelled, "the peer was disconnected"}, /*report=*/false); }

 private:
  struct Streams {
    Handshake::Wires wires;
    LinkWriter link_writer{*wires[kLink]};
    LinkReader link_reader{*wires[kLink]};
    TensorSender sender{*wires[kBulk]};
    TensorReceiver receiver{*wires[kBulk]};
  };

  uint64_t TagOf(int lane) const { return (peer_ * kTagsPerPeer) + lane; }
  void Introduce(std::string secret, std::vector<std::string> hosts);
  void HearTwin(std::unique_lock<std::mutex> lock);
  void AdvanceHandshake();
  void Post(FrameHeader::Kind kind, std::string_view payload);
  Status Dispatch(Streams& streams, const LinkReader::Frame& frame);
  Status ReadLink(Streams& streams, bool* got_any);
  void Fail(const Status& cause) { End(cause, /*report=*/true); }
  void End(const Status& cause, bool report);

  const std::shared_ptr<Drain> drain_;  // First, so that it is let go last.
  const PeerId peer_;
  Shared& shared_;

  std::mutex mutex_;
  StatusCallback connected_;
  std::optional<Handshake> handshake_;
  bool introduced_ = false;
  std::vector<std::string> unheard_;  // Twin messages.
  std::unique_ptr<Streams> owned_streams_;
  std::atomic<Streams*> streams_ = nullptr;  // Set once, under the lock.
  std::atomic<bool> ended_ = false;          // Likewise.
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_CONNECTION_H_
