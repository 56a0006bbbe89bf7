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
#include "core/session/credentials.h"

namespace weft::cli {

enum class Command : uint8_t {
  kNone,
  kRun,
  kPlan,
  kTrain,
  kWorker,
  kLaunch,
  kPlugins,
  kConformance,
  kBench,
  kStatus,
  kDoctor
};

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
  std::string trace;
  std::string svg;

  bool trainable = false;
  std::vector<std::string> train;  // Globs.
  std::vector<std::string> freeze;

  std::string data;
  std::string validation;
  std::string labels;
  std::string loss;
  std::string loss_output;
  int64_t ignore_index = -100;
  std::string optimizer = "sgd";
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<double> clip_norm;
  int epochs = 1;
  int batch_size = 0;
  int micro_batches = 0;
  uint32_t seed = 0;
  std::string checkpoint;
  int checkpoint_every = 0;         // Steps. 0: each epoch.
  std::optional<double> reconnect;  // Seconds.

  int local = 0;
  std::vector<std::string> cluster;
  int job_ranks = 1;  // The ranks that a launcher started, if they are the workers.
  int replicas = 1;
  std::vector<std::string> transports;
  std::map<std::string, int64_t> dims;
  std::map<std::string, int> pins;
  std::map<std::string, std::string> feedback;
  std::optional<absl::Duration> timeout;

  int threads = 0;
  uint64_t memory_limit = 0;
  std::string device;
  std::map<std::string, std::string> settings;

  std::string listen;
  std::string model_root;
  bool insecure = false;
  Credentials credentials;
  std::string metrics;          // "HOST:PORT".
  std::optional<double> drain;  // Seconds.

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

// `words` are those after the program's name. It reads host files, and a launcher's variables.
absl::StatusOr<Arguments> ParseArguments(std::span<const std::string_view> words);

// The text for --help. For kNone, an overview.
std::string Help(Command command);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_ARGUMENTS_H_
