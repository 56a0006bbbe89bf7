#ifndef PLUGINS_SHM_SOCKET_H_
#define PLUGINS_SHM_SOCKET_H_

#include <string>
#include <string_view>

#include "plugins/support/system.h"

namespace weft::plugin::shm {

// A unix socket that carries small packets, each with at most one descriptor. No call blocks.
//
// Its name is abstract, so nothing is left behind by a process that is killed. Such names have no
// permissions, so both ends check that the other belongs to the same user.
class Socket {
 public:
  static constexpr size_t kMaxPacketSize = 1024;

  struct Packet {
    std::string bytes;
    Descriptor file;
  };
  enum class Arrival { kPacket, kNothing, kHangUp };

  static Status Listen(std::string_view name, Socket* listener);
  static Status Dial(std::string_view name, Socket* socket);

  // Leaves `socket` closed if nobody is calling.
  Status Accept(Socket* socket) const;

  // Fails if the socket is full.
  Status Send(std::string_view bytes, int file = -1) const;
  Arrival Receive(Packet* packet) const;

  // Tells the other end, even if a forked child has a copy of this one.
  void HangUp() const;

  int fd() const { return fd_.get(); }
  bool is_open() const { return fd_.is_open(); }

 private:
  Status Open();
  bool IsSameUser() const;

  Descriptor fd_;
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_SOCKET_H_
