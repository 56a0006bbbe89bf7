#ifndef CORE_TRANSPORT_CONFORMANCE_SIDE_CHANNEL_H_
#define CORE_TRANSPORT_CONFORMANCE_SIDE_CHANNEL_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "core/transport/conformance/work_thread.h"

namespace weft::conformance {

// How the two sides of one case talk without the transport: messages on topics, in order.
// Thread-safe.
class SideChannel {
 public:
  using Handler = std::function<void(std::string)>;

  explicit SideChannel(int socket);
  // Tells the other side that this one has ended, and waits until that has ended too. The socket is
  // then fit for the next case.
  ~SideChannel();

  // Never blocks, even if the other side has been stopped.
  void Send(std::string topic, std::string bytes);
  std::optional<std::string> Receive(const std::string& topic, std::chrono::milliseconds limit);
  // Takes the place of Receive for `topic`. Set it before any message arrives.
  void Handle(const std::string& topic, Handler handler);

  // Whether the other side has ended or died. What it sent before can still be received.
  bool other_has_ended() const;

 private:
  void Read();

  const int socket_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<std::string, std::string> inbox_;
  std::map<std::string, Handler> handlers_;
  bool other_has_ended_ = false;
  WorkThread writer_;
  std::thread reader_;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_SIDE_CHANNEL_H_
