#ifndef CORE_SESSION_SERVER_ROSTER_H_
#define CORE_SESSION_SERVER_ROSTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/future.h"
#include "core/comm/group.h"
#include "core/session/server/service.h"
#include "core/session/server/snapshot.h"

namespace weft::internal {

// A worker's clients, and the sum of their traffic. Thread-safe. It must outlive their Groups.
class Roster {
 public:
  // Lists a new client until its Group ends, or dismisses it if the worker is draining. Returns the
  // Group's handler.
  std::shared_ptr<comm::GroupHandler> Enrol(std::shared_ptr<Service> service);

  // Has only what concerns clients.
  WorkerSnapshot Snapshot();

  // See worker_control.h.
  Future<> Drain();

 private:
  class Handler;

  struct Client {
    std::shared_ptr<Service> service;
    std::map<int, TrafficTotals> counted;  // By peer: what `traffic_` already has.
  };
  using Lock = std::unique_lock<std::mutex>;

  void Remove(uint64_t number, const std::vector<ClientSnapshot::Peer>& peers);
  // Requires the lock.
  void Count(uint64_t number, const std::vector<ClientSnapshot::Peer>& peers);
  void ReportIfDrained(Lock lock);

  std::mutex mutex_;
  std::map<uint64_t, Client> clients_;  // By their number in order of arrival.
  uint64_t clients_served_ = 0;
  std::map<std::string, TrafficTotals> traffic_;
  bool is_draining_ = false;
  Promise<> drain_;
  const Future<> drained_ = drain_.future();
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_ROSTER_H_
