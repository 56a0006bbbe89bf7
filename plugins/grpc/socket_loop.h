#ifndef PLUGINS_GRPC_SOCKET_LOOP_H_
#define PLUGINS_GRPC_SOCKET_LOOP_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/transport/sdk/callback.h"
#include "plugins/support/tcp_socket.h"

namespace weft::plugin::rpc {

// A thread that accepts, connects and keeps time. It never touches a connection's data.
//
// Thread-safe. Callbacks run on the thread, with no lock held. Stop drops those that are waiting.
class SocketLoop : public std::enable_shared_from_this<SocketLoop> {
 public:
  using Duration = std::chrono::milliseconds;
  using ConnectCallback = Callback<Status, std::shared_ptr<TcpSocket>>;
  using AcceptHandler = std::function<void(std::shared_ptr<TcpSocket>, std::string remote_address)>;

  static Status Create(std::shared_ptr<SocketLoop>* loop);
  ~SocketLoop();

  // Call it before letting go of the loop, and not from a callback.
  void Stop();

  void After(Duration delay, Callback<> callback);
  // Calls back once: with true when `socket` has one of poll's `events`, or false at the timeout.
  void Watch(std::shared_ptr<TcpSocket> socket, int16_t events, Duration timeout,
             Callback<bool> callback);
  // Tries each address that the host's name has, once.
  void Connect(const HostPort& address, ConnectCallback done);
  void AcceptAll(std::shared_ptr<TcpSocket> listener, AcceptHandler handler);

 private:
  using Clock = std::chrono::steady_clock;
  struct Wait {
    std::shared_ptr<TcpSocket> socket;
    int16_t events;
    Clock::time_point deadline;
    Callback<bool> callback;
  };

  explicit SocketLoop(int wake) : wake_(wake) {}
  void Run();
  void TryEach(std::vector<SocketAddress> candidates, Status first_error, ConnectCallback done);

  const int wake_;  // An eventfd.
  std::mutex mutex_;
  std::list<Wait> added_;
  bool stopped_ = false;
  std::thread thread_;  // Started by the first wait.
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_SOCKET_LOOP_H_
