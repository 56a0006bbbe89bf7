#include "core/session/server/snapshot_codec.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/session/snapshot.pb.h"

namespace weft::internal {
namespace {

using Wire = protocol::Snapshot;

void Encode(const std::string& transport, const TrafficTotals& traffic, Wire::Traffic& wire) {
  wire.set_transport(transport);
  wire.set_sent(traffic.sent);
  wire.set_received(traffic.received);
}

void Encode(const ClientSnapshot& client, Wire::Client& wire) {
  wire.set_id(client.id);
  wire.set_name(client.name);
  wire.set_age_ns(absl::ToInt64Nanoseconds(client.age));
  wire.mutable_workers()->Add(client.workers.begin(), client.workers.end());
  wire.set_rank(client.rank);
  wire.mutable_transports()->Add(client.transports.begin(), client.transports.end());
  wire.set_models(client.models);
  wire.set_buffers(client.buffers);
  wire.set_steps_in_flight(client.steps_in_flight);
  for (const ClientSnapshot::Operation& operation : client.operations) {
    Wire::Operation& entry = *wire.add_operations();
    entry.set_id(operation.id);
    entry.set_age_ns(absl::ToInt64Nanoseconds(operation.age));
    entry.set_is_step(operation.is_step);
    entry.set_state(operation.state);
  }
  for (const ClientSnapshot::Peer& peer : client.peers) {
    Wire::Peer& entry = *wire.add_peers();
    entry.set_rank(peer.rank);
    Encode(peer.transport, peer.traffic, *entry.mutable_traffic());
    entry.set_device_transport(peer.device_transport);
    entry.mutable_rejected()->Add(peer.rejected.begin(), peer.rejected.end());
  }
}

template <typename Strings>
std::vector<std::string> ToVector(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

ClientSnapshot Decode(const Wire::Client& wire) {
  ClientSnapshot client{
      .id = wire.id(),
      .name = wire.name(),
      .age = absl::Nanoseconds(wire.age_ns()),
      .workers = ToVector(wire.workers()),
      .rank = wire.rank(),
      .transports = ToVector(wire.transports()),
      .models = wire.models(),
      .buffers = wire.buffers(),
      .steps_in_flight = wire.steps_in_flight(),
  };
  for (const Wire::Operation& entry : wire.operations()) {
    client.operations.push_back(
        {entry.id(), absl::Nanoseconds(entry.age_ns()), entry.is_step(), entry.state()});
  }
  for (const Wire::Peer& entry : wire.peers()) {
    client.peers.push_back({
        .rank = entry.rank(),
        .transport = entry.traffic().transport(),
        .device_transport = entry.device_transport(),
        .rejected = ToVector(entry.rejected()),
        .traffic = {entry.traffic().sent(), entry.traffic().received()},
    });
  }
  return client;
}

bool HasValidRanks(const Wire::Client& client) {
  const int workers = client.workers_size();
  return client.rank() >= 0 && client.rank() < workers &&
         std::ranges::all_of(
             client.peers(),
             [&](const Wire::Peer& peer) { return peer.rank() >= 0 && peer.rank() <= workers; });
}

}  // namespace

std::string EncodeSnapshot(const WorkerSnapshot& snapshot) {
  Wire wire;
  wire.set_pid(snapshot.pid);
  wire.set_uptime_ns(absl::ToInt64Nanoseconds(snapshot.uptime));
  wire.set_is_draining(snapshot.is_draining);
  wire.set_compute_threads(snapshot.compute_threads);
  wire.set_rss_bytes(snapshot.rss_bytes);
  wire.set_bytes_in_use(snapshot.bytes_in_use);
  wire.set_memory_limit(snapshot.memory_limit);
  wire.set_device(snapshot.device);
  wire.set_device_bytes_in_use(snapshot.device_bytes_in_use);
  wire.set_device_free_bytes(snapshot.device_free_bytes);
  for (const ClientSnapshot& client : snapshot.clients) Encode(client, *wire.add_clients());
  wire.set_clients_served(snapshot.clients_served);
  wire.set_steps_failed(snapshot.steps.failed);
  wire.set_step_time_ns(absl::ToInt64Nanoseconds(snapshot.steps.time));
  wire.mutable_step_buckets()->Add(snapshot.steps.buckets.begin(), snapshot.steps.buckets.end());
  for (const auto& [transport, traffic] : snapshot.traffic) {
    Encode(transport, traffic, *wire.add_traffic());
  }
  return wire.SerializeAsString();
}

absl::StatusOr<WorkerSnapshot> DecodeSnapshot(std::string_view message) {
  Wire wire;
  StepTotals steps;
  if (!wire.ParseFromString(message) || wire.step_buckets_size() != std::ssize(steps.buckets) ||
      !std::ranges::all_of(wire.clients(), HasValidRanks)) {
    return absl::InternalError("its answer is malformed");
  }
  std::ranges::copy(wire.step_buckets(), steps.buckets.begin());
  steps.succeeded = std::reduce(steps.buckets.begin(), steps.buckets.end());
  steps.failed = wire.steps_failed();
  steps.time = absl::Nanoseconds(wire.step_time_ns());
  WorkerSnapshot snapshot{
      .pid = wire.pid(),
      .uptime = absl::Nanoseconds(wire.uptime_ns()),
      .is_draining = wire.is_draining(),
      .compute_threads = wire.compute_threads(),
      .rss_bytes = wire.rss_bytes(),
      .bytes_in_use = wire.bytes_in_use(),
      .memory_limit = wire.memory_limit(),
      .device = wire.device(),
      .device_bytes_in_use = wire.device_bytes_in_use(),
      .device_free_bytes = wire.device_free_bytes(),
      .clients_served = wire.clients_served(),
      .steps = steps,
  };
  for (const Wire::Client& client : wire.clients()) {
    snapshot.clients.push_back(Decode(client));
    snapshot.models += client.models();
    snapshot.steps_in_flight += client.steps_in_flight();
  }
  for (const Wire::Traffic& entry : wire.traffic()) {
    snapshot.traffic[entry.transport()] = {entry.sent(), entry.received()};
  }
  return snapshot;
}

}  // namespace weft::internal
