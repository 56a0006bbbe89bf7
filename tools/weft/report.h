// What each command prints, for people and as JSON.

#ifndef TOOLS_WEFT_REPORT_H_
#define TOOLS_WEFT_REPORT_H_

#include <cstdint>
#include <optional>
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

struct TrainReport {
  struct Validation {
    double loss = 0;
    std::optional<double> accuracy;  // From 0 to 1, for cross-entropy.
  };
  struct Epoch {
    int64_t number = 0;  // From 1.
    double loss = 0;     // The mean of its steps' losses, by their samples.
    double samples_per_second = 0;
    std::optional<Validation> validation;
  };

  int64_t steps = 0;  // With those before a resume.
  std::optional<int64_t> resumed_at_step;
  std::vector<Epoch> epochs;             // Those that this run finished.
  std::optional<Validation> validation;  // Of the final weights.
  std::string saved_to;
  std::vector<std::string> warnings;
};

struct PluginReport {
  std::vector<PluginInfo> transports;
  std::vector<PluginInfo> devices;
};

std::string ToText(const PlanReport& report);
std::string ToText(const RunReport& report);
std::string ToText(const PluginReport& report);
std::string ToText(const ParameterReport& report);
std::string ToText(const TrainReport& report);
// One line, without its end.
std::string ToText(const TrainReport::Epoch& epoch, int64_t epochs);

// ASCII, whatever the names in it.
std::string ToJson(const PlanReport& report);
std::string ToJson(const RunReport& report);
std::string ToJson(const PluginReport& report);
std::string ToJson(const ParameterReport& report);
std::string ToJson(const TrainReport& report);

// "4 of 6 initializers (1210 elements)".
std::string CountTrainable(const ParameterReport& report);

// A tensor's name and type, then all its values if they are few, and otherwise their range.
std::string Summarize(const NamedTensor& named);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_REPORT_H_
