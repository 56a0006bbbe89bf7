#ifndef TOOLS_WEFT_ARGUMENTS_H_
#define TOOLS_WEFT_ARGUMENTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft::cli {

enum class Command : uint8_t { kNone, kRun, kPlan, kWorker, kLaunch, kPlugins, kConformance };

// A command line whose flags are each valid, and agree with one another.
struct Arguments {
  // 1 if the model runs in this process.
  int workers() const;
  int stages() const { return workers() / replicas; }

  Command command = Command::kNone;
  bool help = false;
  bool version = false;
  bool json = false;

  std::string model;
  std::vector<std::string> inputs;  // "NAME=FILE" or "FILE".
  std::string output;
  int repeat = 1;

  int local = 0;
  std::vector<std::string> cluster;
  int replicas = 1;
  std::vector<std::string> transports;
  std::map<std::string, int64_t> dims;
  std::map<std::string, int> pins;
  std::optional<absl::Duration> timeout;

  int threads = 0;
  uint64_t memory_limit = 0;
  std::string device;
  std::map<std::string, std::string> settings;

  std::string listen;
  std::string model_root;
  bool insecure = false;

  int ranks = 0;
  std::vector<std::string> rank_command;

  std::string plugin;
  std::vector<std::string> cases;
  std::vector<std::string> skipped_cases;
  std::vector<std::string> variables_a;  // "NAME=VALUE".
  std::vector<std::string> variables_b;
  uint64_t largest = 0;
  int in_flight = 0;
};

// `words` are those after the program's name. Every error is InvalidArgument.
absl::StatusOr<Arguments> ParseArguments(std::span<const std::string_view> words);

// The text for --help. For kNone, an overview.
std::string Help(Command command);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_ARGUMENTS_H_
