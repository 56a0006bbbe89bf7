#include "core/session/server/roster.h"

#include <algorithm>
#include <utility>

namespace weft::internal {
namespace {

// Snapshots race, so `now` may be older than what was counted.
uint64_t Advance(uint64_t& counted, uint64_t now) {
  const uint64_t before = std::exchange(counted, std::max(counted, now));
  return counted - before;
}

}  // namespace

class Roster::Handler final : public comm::GroupHandler {
 public:
  Handler(Roster& roster, uint64_t number, std::shared_ptr<Service> service)
      : roster_(roster), number_(number), service_(std::move(service)) {}

  void OnMessage(int from, std::string_view message) override {
    service_->OnMessage(from, message);
  }

  void OnEnd(const absl::Status& cause) override {
    service_->OnEnd(cause);
    roster_.Remove(number_, service_->Peers());
  }

 private:
  Roster& roster_;
  const uint64_t number_;
  const std::shared_ptr<Service> service_;
};

std::shared_ptr<comm::GroupHandler> Roster::Enrol(std::shared_ptr<Service> service) {
  Lock lock(mutex_);
  if (is_draining_) {
    lock.unlock();
    service->Dismiss();
    return service;
  }
  clients_[++clients_served_].service = service;
  return std::make_shared<Handler>(*this, clients_served_, std::move(service));
}

void Roster::Remove(uint64_t number, const std::vector<ClientSnapshot::Peer>& peers) {
  Lock lock(mutex_);
  Count(number, peers);
  clients_.erase(number);  // Its Handler still holds the Service.
  ReportIfDrained(std::move(lock));
}

// A pair's counts run on when it moves to another transport, so only their growth is added. What it
// moved between the last snapshot and such a move counts for the new one.
void Roster::Count(uint64_t number, const std::vector<ClientSnapshot::Peer>& peers) {
  const auto client = clients_.find(number);
  if (client == clients_.end()) return;
  for (const ClientSnapshot::Peer& peer : peers) {
    TrafficTotals& counted = client->second.counted[peer.rank];
    TrafficTotals& total = traffic_[peer.transport];
    total.sent += Advance(counted.sent, peer.traffic.sent);
    total.received += Advance(counted.received, peer.traffic.received);
  }
}

WorkerSnapshot Roster::Snapshot() {
  Lock lock(mutex_);
  const std::map<uint64_t, Client> clients = clients_;
  lock.unlock();

  WorkerSnapshot snapshot;
  for (const auto& [number, client] : clients) {
    const ClientSnapshot& added = snapshot.clients.emplace_back(client.service->Snapshot());
    snapshot.models += added.models;
    snapshot.steps_in_flight += added.steps_in_flight;
    const std::lock_guard counting(mutex_);
    Count(number, added.peers);
  }

  lock.lock();
  snapshot.is_draining = is_draining_;
  snapshot.clients_served = clients_served_;
  snapshot.traffic = traffic_;
  lock.unlock();  // `clients` may be the last to hold a Service.
  return snapshot;
}

Future<> Roster::Drain() {
  Lock lock(mutex_);
  if (std::exchange(is_draining_, true)) return drained_;
  const std::map<uint64_t, Client> clients = clients_;
  ReportIfDrained(std::move(lock));
  for (const auto& [number, client] : clients) client.service->Drain();
  return drained_;
}

void Roster::ReportIfDrained(Lock lock) {
  if (!is_draining_ || !clients_.empty()) return lock.unlock();
  Promise<> drain = std::move(drain_);
  lock.unlock();
  drain.Set(absl::OkStatus());
}

}  // namespace weft::internal
