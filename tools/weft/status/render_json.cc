#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "tools/weft/status/render.h"

namespace weft::cli {
namespace {

using internal::ClientSnapshot;
using internal::WorkerSnapshot;
using Json = nlohmann::ordered_json;

Json ToJson(const ClientSnapshot::Operation& operation) {
  Json json;
  json["id"] = operation.id;
  json["is_step"] = operation.is_step;
  json["seconds"] = absl::ToDoubleSeconds(operation.age);
  json["state"] = operation.state;
  return json;
}

void AddTraffic(const internal::TrafficTotals& traffic, Json& json) {
  json["bytes_sent"] = traffic.sent;
  json["bytes_received"] = traffic.received;
}

Json ToJson(const ClientSnapshot::Peer& peer, const ClientSnapshot& client) {
  Json json;
  json["worker"] = peer.rank < std::ssize(client.workers) ? Json(peer.rank) : Json();
  json["transport"] = peer.transport;
  json["device_transport"] = peer.device_transport.empty() ? Json() : Json(peer.device_transport);
  json["rejected_transports"] = peer.rejected;
  AddTraffic(peer.traffic, json);
  return json;
}

Json ToJson(const ClientSnapshot& client) {
  Json json;
  json["id"] = absl::StrFormat("%016x", client.id);  // Many readers would round a number.
  json["name"] = client.name;
  json["seconds"] = absl::ToDoubleSeconds(client.age);
  json["workers"] = client.workers;
  json["worker"] = client.rank;
  json["allowed_transports"] = client.transports;
  json["models"] = client.models;
  json["buffers"] = client.buffers;
  json["operations"] = Json::array();
  for (const auto& operation : client.operations) json["operations"].push_back(ToJson(operation));
  json["peers"] = Json::array();
  for (const auto& peer : client.peers) json["peers"].push_back(ToJson(peer, client));
  return json;
}

Json ToJson(const internal::SurveyedWorker& surveyed) {
  Json json;
  json["address"] = surveyed.address;
  if (!surveyed.snapshot.ok()) {
    json["state"] = "unreachable";
    json["error"] = std::string(surveyed.snapshot.status().message());
    return json;
  }
  const WorkerSnapshot& worker = *surveyed.snapshot;
  json["state"] = worker.is_draining ? "draining" : "serving";
  json["pid"] = worker.pid;
  json["uptime_seconds"] = absl::ToDoubleSeconds(worker.uptime);
  json["threads"] = worker.compute_threads;
  json["rss_bytes"] = worker.rss_bytes;
  json["bytes_in_use"] = worker.bytes_in_use;
  json["memory_limit"] = worker.memory_limit == 0 ? Json() : Json(worker.memory_limit);
  json["device"] = worker.device.empty() ? "cpu" : worker.device;
  json["device_bytes_in_use"] = worker.device_bytes_in_use;
  json["device_free_bytes"] = worker.device_free_bytes;
  json["steps_in_flight"] = worker.steps_in_flight;
  json["steps_succeeded"] = worker.steps.succeeded;
  json["steps_failed"] = worker.steps.failed;
  json["step_seconds"] = absl::ToDoubleSeconds(worker.steps.time);
  json["traffic"] = Json::object();
  for (const auto& [name, traffic] : worker.traffic) AddTraffic(traffic, json["traffic"][name]);
  json["clients"] = Json::array();
  for (const ClientSnapshot& client : worker.clients) json["clients"].push_back(ToJson(client));
  return json;
}

}  // namespace

std::string StatusAsJson(const Surveyed& workers) {
  Json json;
  json["workers"] = Json::array();
  for (const internal::SurveyedWorker& worker : workers) json["workers"].push_back(ToJson(worker));
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft::cli
