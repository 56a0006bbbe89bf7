#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/weft/elements.h"
#include "tools/weft/report.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

constexpr int64_t kMostShownInFull = 64;
constexpr int64_t kShownOfLarge = 6;
constexpr size_t kLineWidth = 100;

// A line for each run of the last axis, wrapped if it is long.
std::string AllValues(const Tensor& tensor) {
  const bool has_rows = tensor.rank() > 1 && tensor.shape().back() > 1;
  const int64_t row = has_rows ? tensor.shape().back() : tensor.size();
  std::string text;
  std::string line = " ";
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const std::string element = FormatElement(tensor.dtype(), ElementAt(tensor, i));
    if (line.size() + element.size() >= kLineWidth) text += std::exchange(line, "   ") + "\n";
    absl::StrAppend(&line, " ", element);
    if ((i + 1) % row == 0) text += std::exchange(line, " ") + "\n";
  }
  return text;
}

std::string Statistics(const Tensor& tensor) {
  long double least = std::numeric_limits<long double>::infinity();
  long double most = -least;
  long double sum = 0;
  int64_t nans = 0;
  std::string first;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const long double value = ElementAt(tensor, i);
    if (i < kShownOfLarge) absl::StrAppend(&first, " ", FormatElement(tensor.dtype(), value));
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    least = std::min(least, value);
    most = std::max(most, value);
    sum += value;
  }
  if (nans == tensor.size()) return "  all nan\n";
  return absl::StrCat(
      "  min ", FormatElement(tensor.dtype(), least), ", max ", FormatElement(tensor.dtype(), most),
      ", mean ", FormatElement(DType::kFloat64, sum / (tensor.size() - nans)),
      nans > 0 ? absl::StrCat(", ", nans, " nan") : "", "\n  starts with", first, "\n");
}

std::string Assumptions(const Plan& plan) {
  if (plan.assumptions.empty()) return "";
  std::string text = "\n";
  for (const std::string& sentence : plan.assumptions) {
    absl::StrAppend(&text, "note: ", Printable(sentence), "\n");
  }
  return text;
}

// Nodes on shapes are many and cost nothing, so they are only counted.
std::string Placement(const Plan& plan) {
  std::vector<std::vector<std::string>> stages = {
      {"stage", "device", "nodes it lacks", "shape nodes on the CPU", "copies"}};
  std::vector<std::vector<std::string>> nodes = {{"stage", "operator", "node on the CPU"}};
  std::vector<std::vector<std::string>> copies = {{"stage", "copy to", "value"}};
  for (size_t i = 0; i < plan.stages.size(); ++i) {
    const Plan::Stage& stage = plan.stages[i];
    if (stage.device == "cpu") continue;
    const std::string index = absl::StrCat(i);
    const auto on_shapes =
        std::ranges::count_if(stage.host_nodes, &Plan::HostNode::is_shape_arithmetic);
    stages.push_back({index, stage.device, absl::StrCat(std::ssize(stage.host_nodes) - on_shapes),
                      absl::StrCat(on_shapes), absl::StrCat(stage.copies.size())});
    for (const Plan::HostNode& node : stage.host_nodes) {
      if (!node.is_shape_arithmetic) nodes.push_back({index, node.op, node.name});
    }
    for (const Plan::Copy& copy : stage.copies) {
      copies.push_back({index, copy.to_device ? stage.device : "cpu", copy.value});
    }
  }
  std::string text;
  for (const auto* rows : {&stages, &nodes, &copies}) {
    if (rows->size() > 1) absl::StrAppend(&text, "\n", Table(*rows));
  }
  return text;
}

}  // namespace

std::string Summarize(const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  return absl::StrCat(Printable(named.name), ": ", tensor.type_string(), "\n",
                      tensor.size() <= kMostShownInFull ? AllValues(tensor) : Statistics(tensor));
}

std::string ToText(const RunReport& report) {
  std::string text;
  if (report.saved_to.empty()) {
    for (const NamedTensor& output : report.outputs) text += Summarize(output);
  } else {
    text = absl::StrCat("saved ", Count(std::ssize(report.outputs), "output"), " to ",
                        Printable(report.saved_to), "\n");
  }
  if (const Timing& timing = report.timing; timing.repeat > 1) {
    absl::StrAppendFormat(&text, "\n%d steps: median %.3f ms; %.1f a second with %d in flight\n",
                          timing.repeat, timing.median_ms, timing.steps_per_second,
                          timing.steps_in_flight);
  }
  // With one stage, nothing depended on them.
  return report.plan.stages.size() > 1 ? text + Assumptions(report.plan) : text;
}

std::string ToText(const PlanReport& report) {
  const Plan& plan = report.plan;
  double total_cost = 0;
  for (const Plan::Stage& stage : plan.stages) total_cost += stage.cost;

  std::vector<std::vector<std::string>> stages = {
      {"stage", "nodes", "cost", "weights", "activations", "first node", "last node"}};
  for (const Plan::Stage& stage : plan.stages) {
    stages.push_back({absl::StrCat(stages.size() - 1), absl::StrCat(stage.nodes.size()),
                      absl::StrFormat("%.0f%%", total_cost > 0 ? 100 * stage.cost / total_cost : 0),
                      FormatBytes(stage.weight_bytes), FormatBytes(stage.activation_bytes),
                      stage.nodes.empty() ? "" : stage.nodes.front(),
                      stage.nodes.empty() ? "" : stage.nodes.back()});
  }
  std::vector<std::vector<std::string>> edges = {{"edge", "size", "value"}};
  for (const Plan::Edge& edge : plan.edges) {
    edges.push_back(
        {absl::StrCat(edge.from, " -> ", edge.to), FormatBytes(edge.bytes), edge.value});
  }
  return absl::StrCat(Count(report.replicas, "replica"), " of ",
                      Count(std::ssize(plan.stages), "stage"), "\n\n", Table(stages),
                      plan.edges.empty() ? "" : "\n" + Table(edges), Placement(plan),
                      Assumptions(plan));
}

std::string ToText(const PluginReport& report) {
  std::string reasons;
  const auto status_of = [&](const PluginInfo& plugin) {
    if (plugin.availability.ok()) return "available";
    absl::StrAppend(&reasons, Printable(plugin.name),
                    " is unavailable: ", Printable(plugin.availability.message()), "\n");
    return "unavailable";
  };
  std::vector<std::vector<std::string>> transports = {
      {"name", "priority", "status", "capabilities", "file"}};
  for (const PluginInfo& plugin : report.transports) {
    transports.push_back({plugin.name, absl::StrCat(plugin.priority), status_of(plugin),
                          absl::StrJoin(plugin.capabilities, ","),
                          plugin.path.empty() ? "built in" : plugin.path});
  }
  std::vector<std::vector<std::string>> devices = {{"device", "status", "found", "file"}};
  for (const PluginInfo& plugin : report.devices) {
    devices.push_back(
        {plugin.name, status_of(plugin), absl::StrJoin(plugin.capabilities, ","), plugin.path});
  }
  return absl::StrCat(Table(transports), "\n", Table(devices), reasons.empty() ? "" : "\n",
                      reasons);
}

}  // namespace weft::cli
