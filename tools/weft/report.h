// What each command prints, for people and as JSON.

#ifndef TOOLS_WEFT_REPORT_H_
#define TOOLS_WEFT_REPORT_H_

#include <string>
#include <vector>

#include "core/tensorweft.h"
#include "tools/weft/steps.h"

namespace weft::cli {

struct PlanReport {
  Plan plan;
  int replicas = 1;
};

struct RunReport {
  Plan plan;
  std::vector<NamedTensor> outputs;
  std::string saved_to;  // Empty if the outputs were not saved.
  Timing timing;
  // Only for JSON.
  std::vector<WorkerStats> workers;
  std::vector<EdgeStats> edges;
};

struct PluginReport {
  std::vector<PluginInfo> transports;
  std::vector<PluginInfo> devices;
};

std::string ToText(const PlanReport& report);
std::string ToText(const RunReport& report);
std::string ToText(const PluginReport& report);

// ASCII, whatever the names in it.
std::string ToJson(const PlanReport& report);
std::string ToJson(const RunReport& report);
std::string ToJson(const PluginReport& report);

// A tensor's name and type, then all its values if they are few, and otherwise their range.
std::string Summarize(const NamedTensor& named);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_REPORT_H_
