#ifndef PLUGINS_GRPC_CONTROL_CHANNEL_H_
#define PLUGINS_GRPC_CONTROL_CHANNEL_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "core/transport/sdk/transport.h"
#include "plugins/grpc/message_queue.h"
#include "plugins/grpc/network.h"

namespace weft::plugin::rpc {

// One end of the bootstrap's channel to a peer. Thread-safe.
class ControlChannel final : public Stream::Handler,
                             public std::enable_shared_from_this<ControlChannel> {
 public:
  // `caller` is the remote address of a channel that is to be accepted.
  ControlChannel(Environment& environment, Network& network, PeerId peer, std::string caller = "")
      : environment_(environment), network_(network), peer_(peer), caller_(std::move(caller)) {}

  // Call one of these, once.
  void Dial(HostPort address, std::chrono::milliseconds timeout, StatusCallback done);
  void Accept(const std::shared_ptr<Stream>& stream);

  void Send(std::string_view message);
  void HangUp();

 private:
  void Attempt();
  void OnOpened(const Status& status, const std::shared_ptr<Stream>& stream);
  void OnDropped();
  void Retry(std::string why);
  // Does nothing if the dial is over.
  void FailDial(Code code, const std::string& what);

  void OnWelcome() override;
  Status OnMessage(Incoming& message) override;
  void Produce(Outgoing& message) override;
  void OnClosed(const Status& cause) override;

  Environment& environment_;
  Network& network_;
  const PeerId peer_;
  const std::string caller_;
  HostPort address_;  // Set before the first attempt.
  MessageQueue queue_;
  std::atomic<uint64_t> sent_ = 0;
  std::atomic<bool> hung_up_ = false;

  std::mutex mutex_;
  std::shared_ptr<Stream> stream_;
  bool open_ = false;       // Whether both ends have started `stream_`.
  StatusCallback dialled_;  // Set while dialling.
  std::string obstacle_ = "it did not answer";
  std::chrono::milliseconds backoff_{5};
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_CONTROL_CHANNEL_H_
