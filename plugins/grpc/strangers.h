#ifndef PLUGINS_GRPC_STRANGERS_H_
#define PLUGINS_GRPC_STRANGERS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "plugins/grpc/socket_loop.h"

namespace weft::plugin::rpc {

// The accepted connections whose callers have yet to be admitted, by remote address.
//
// gRPC buffers a part of a message on each, and tells nobody. So the kernel's count of the bytes
// that they have sent is what bounds their memory.
//
// Thread-safe. Stop the loop before destroying it.
class Strangers {
 public:
  struct Limits {
    // Each takes two descriptors, so the default leaves half of the process's to the rest.
    static size_t DefaultCount();

    // Beyond this many, the machine that has the most loses its oldest.
    size_t count = DefaultCount();
    // For them all. Beyond it, those that have sent the most are dropped.
    uint64_t bytes = uint64_t{32} << 20;
    // To begin a call, TLS included. From then on it is the host that keeps time.
    std::chrono::milliseconds patience = std::chrono::seconds(30);
  };

  Strangers(SocketLoop& loop, Limits limits) : loop_(loop), limits_(limits) {}

  // False after Close.
  bool Add(const std::string& address, std::shared_ptr<TcpSocket> socket);
  // For a health check, which leaves the connection unclaimed: starts its patience afresh, so that
  // it is not cut under a prober that keeps it. False if it was claimed or dropped.
  bool Renew(const std::string& address);
  // For the connection's first call. Null for a second, or if the connection was dropped.
  std::shared_ptr<TcpSocket> Claim(const std::string& address);
  // The caller is a stranger no longer.
  void Admit(const std::string& address);
  // Drops those that have begun no call.
  void Close();

 private:
  using Clock = std::chrono::steady_clock;
  struct Caller {
    std::shared_ptr<TcpSocket> socket;
    Clock::time_point arrival;
    Clock::time_point patient_since = arrival;
    bool claimed = false;
  };
  using Callers = std::map<std::string, Caller>;

  void Inspect();
  // These need the lock.
  void ScheduleInspection();
  void MakeRoom();
  void Drop(Callers::iterator caller);

  SocketLoop& loop_;
  const Limits limits_;

  std::mutex mutex_;
  Callers callers_;
  bool inspection_due_ = false;
  bool closed_ = false;
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_STRANGERS_H_
