#include <algorithm>
#include <nlohmann/json.hpp>

#include "tools/weft/report.h"

namespace weft::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

Json WorkerToJson(const WorkerStats& stats, size_t index, const Plan& plan) {
  const size_t stage = index % plan.stages.size();
  Json worker;
  worker["address"] = stats.address;
  worker["replica"] = index / plan.stages.size();
  worker["stage"] = stage;
  worker["nodes"] = plan.stages[stage].nodes.size();
  worker["threads"] = stats.compute_threads;
  worker["weight_bytes"] = plan.stages[stage].weight_bytes;
  worker["weight_bytes_streamed"] = stats.weight_bytes_streamed;
  worker["peak_rss_bytes"] = stats.peak_rss_bytes;
  // A session may leave a worker's GPU unused.
  worker["device"] = plan.stages[stage].device == "cpu" ? "cpu" : stats.device;
  return worker;
}

Json EdgeToJson(const EdgeStats& stats, const std::vector<WorkerStats>& workers) {
  const std::vector<PeerStats>& peers = workers[stats.from].peers;
  const auto peer = std::ranges::find(peers, stats.to, &PeerStats::peer);
  Json edge;
  edge["value"] = stats.value;
  edge["from"] = stats.from;
  edge["to"] = stats.to;
  edge["transport"] = stats.transport;
  edge["bytes"] = stats.bytes / std::max<uint64_t>(stats.tensors, 1);
  edge["steps"] = stats.tensors;
  edge["rejected_transports"] = peer == peers.end() ? std::vector<std::string>() : peer->rejected;
  return edge;
}

void AddPlacement(const Plan::Stage& planned, Json& stage) {
  stage["device"] = planned.device;
  for (const char* list : {"host_nodes", "copies"}) stage[list] = Json::array();
  for (const Plan::HostNode& on_host : planned.host_nodes) {
    Json& node = stage["host_nodes"].emplace_back();
    node["name"] = on_host.name;
    node["op"] = on_host.op;
    node["reason"] = on_host.is_shape_arithmetic ? "shapes" : "unsupported";
  }
  for (const Plan::Copy& copied : planned.copies) {
    Json& copy = stage["copies"].emplace_back();
    copy["value"] = copied.value;
    copy["to"] = copied.to_device ? "device" : "host";
  }
}

Json PluginToJson(const PluginInfo& info, const char* kind) {
  Json plugin;
  plugin["name"] = info.name;
  plugin["path"] = info.path;
  plugin["priority"] = info.priority;
  plugin["capabilities"] = info.capabilities;
  plugin["available"] = info.availability.ok();
  plugin["reason"] = info.availability.message();
  plugin["kind"] = kind;
  return plugin;
}

Json ValidationToJson(const std::optional<TrainReport::Validation>& validation) {
  Json json;
  if (!validation) return json;
  json["loss"] = validation->loss;
  json["accuracy"] = validation->accuracy ? Json(*validation->accuracy) : Json();
  return json;
}

}  // namespace

std::string ToJson(const RunReport& report) {
  Json json;
  json["median_ms"] = report.timing.median_ms;
  json["steps_per_second"] = report.timing.steps_per_second;
  json["repeat"] = report.timing.repeat;
  json["steps_in_flight"] = report.timing.steps_in_flight;
  for (const char* list : {"outputs", "workers", "edges"}) json[list] = Json::array();
  for (const auto& [name, tensor] : report.outputs) {
    Json& output = json["outputs"].emplace_back();
    output["name"] = name;
    output["dtype"] = NameOf(tensor.dtype());
    output["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
  }
  for (size_t i = 0; i < report.workers.size(); ++i) {
    json["workers"].push_back(WorkerToJson(report.workers[i], i, report.plan));
  }
  for (const EdgeStats& edge : report.edges) {
    json["edges"].push_back(EdgeToJson(edge, report.workers));
  }
  json["assumptions"] = report.plan.assumptions;
  return Dump(json);
}

std::string ToJson(const PlanReport& report) {
  Json json;
  json["replicas"] = report.replicas;
  for (const char* list : {"stages", "edges"}) json[list] = Json::array();
  for (const Plan::Stage& planned : report.plan.stages) {
    Json& stage = json["stages"].emplace_back();
    stage["nodes"] = planned.nodes.size();
    stage["weight_bytes"] = planned.weight_bytes;
    stage["activation_bytes"] = planned.activation_bytes;
    stage["cost"] = planned.cost;
    stage["node_names"] = planned.nodes;
    AddPlacement(planned, stage);
  }
  for (const Plan::Edge& planned : report.plan.edges) {
    Json& edge = json["edges"].emplace_back();
    edge["value"] = planned.value;
    edge["from"] = planned.from;
    edge["to"] = planned.to;
    edge["bytes"] = planned.bytes;
  }
  json["assumptions"] = report.plan.assumptions;
  return Dump(json);
}

std::string ToJson(const PluginReport& report) {
  Json json = Json::array();
  for (const PluginInfo& info : report.transports) json.push_back(PluginToJson(info, "transport"));
  for (const PluginInfo& info : report.devices) json.push_back(PluginToJson(info, "device"));
  return Dump(json);
}

std::string ToJson(const ParameterReport& report) {
  Json json;
  json["initializers"] = Json::array();
  for (const ParameterInfo& info : report.initializers) {
    Json& initializer = json["initializers"].emplace_back();
    initializer["name"] = info.name;
    initializer["module"] = info.module;
    initializer["dtype"] = NameOf(info.dtype);
    initializer["shape"] = std::vector(info.shape.begin(), info.shape.end());
    initializer["users"] = info.users;
    initializer["trainable"] = info.trainable;
    initializer["reason"] = info.reason;
  }
  json["warnings"] = report.warnings;
  return Dump(json);
}

std::string ToJson(const TrainReport& report) {
  Json json;
  json["steps"] = report.steps;
  json["resumed_at_step"] = report.resumed_at_step ? Json(*report.resumed_at_step) : Json();
  json["epochs"] = Json::array();
  for (const TrainReport::Epoch& trained : report.epochs) {
    Json& epoch = json["epochs"].emplace_back();
    epoch["epoch"] = trained.number;
    epoch["loss"] = trained.loss;
    epoch["samples_per_second"] = trained.samples_per_second;
    epoch["validation"] = ValidationToJson(trained.validation);
  }
  json["validation"] = ValidationToJson(report.validation);
  json["warnings"] = report.warnings;
  return Dump(json);
}

}  // namespace weft::cli
