#ifndef PLUGINS_TCP_WIRE_H_
#define PLUGINS_TCP_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "plugins/support/system.h"
#include "plugins/support/tcp_socket.h"

namespace weft::plugin::tcp {

// A socket that a Poller watches. No call waits. One thread may read while another writes.
class Wire {
 public:
  Wire(std::shared_ptr<TcpSocket> socket, Poller& poller)
      : socket_(std::move(socket)), poller_(poller) {}
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire() { Unwatch(); }

  const TcpSocket& socket() const { return *socket_; }

  // The Poller reports `tag` while there is something to read. Once, or after Unwatch.
  Status Watch(uint64_t tag);
  void Unwatch();
  // Whether it also does so while there is room to write. For the thread that writes.
  Status AwaitRoom(bool awaits);
  // Ends the watch for good, but leaves the socket open. Thread-safe.
  void Abandon();

  // Each takes its two buffers in order, and adds the bytes that it moved, if any, to `moved`. The
  // end of the stream is an error.
  Status Write(std::string_view first, std::string_view second, size_t* moved) const;
  Status Read(std::span<char> first, std::span<char> second, size_t* moved) const;

 private:
  const std::shared_ptr<TcpSocket> socket_;
  Poller& poller_;
  uint64_t tag_ = 0;
  bool awaits_room_ = false;

  std::mutex mutex_;
  bool abandoned_ = false;
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_WIRE_H_
