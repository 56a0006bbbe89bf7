#include "tools/weft/flags.h"

#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/tensorweft.h"

namespace weft::cli {
namespace {

// Guards against a slip of the finger, such as a port given as a count.
constexpr int kMaxWorkers = 1024;
constexpr int kMaxThreads = 1024;
constexpr int kMaxRanks = 512;

template <typename T>
absl::Status ParseNumber(std::string_view text, int least, T most, T& number) {
  if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return absl::OkStatus();
  return InvalidArgument("\"", text, "\" is not a whole number ",
                         most == std::numeric_limits<T>::max()
                             ? absl::StrCat("of at least ", least)
                             : absl::StrCat("from ", least, " to ", most));
}

// The name may itself hold '='.
template <typename T>
absl::Status ParseNamedNumber(std::string_view text, std::map<std::string, T>& numbers) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", text, "\" is not a name, then \"=\", then a number");
  }
  return ParseNumber(text.substr(equals + 1), 0, std::numeric_limits<T>::max(),
                     numbers[std::string(text.substr(0, equals))]);
}

absl::Status ParseList(std::string_view text, std::vector<std::string>& list) {
  const size_t before = list.size();
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    list.emplace_back(absl::StripAsciiWhitespace(item));
  }
  return list.size() > before ? absl::OkStatus() : InvalidArgument("the list is empty");
}

template <bool Arguments::* kField>
absl::Status SetSwitch(std::string_view, Arguments& arguments) {
  arguments.*kField = true;
  return absl::OkStatus();
}

template <std::string Arguments::* kField>
absl::Status SetText(std::string_view value, Arguments& arguments) {
  arguments.*kField = value;
  return absl::OkStatus();
}

template <int Arguments::* kField, int kMost>
absl::Status SetCount(std::string_view value, Arguments& arguments) {
  return ParseNumber(value, 1, kMost, arguments.*kField);
}

template <auto kField>
absl::Status AddItems(std::string_view value, Arguments& arguments) {
  return ParseList(value, arguments.*kField);
}

template <auto kField>
absl::Status AddNamedNumber(std::string_view value, Arguments& arguments) {
  return ParseNamedNumber(value, arguments.*kField);
}

absl::Status AddInput(std::string_view value, Arguments& arguments) {
  arguments.inputs.emplace_back(value);
  return absl::OkStatus();
}

absl::Status AddSetting(std::string_view value, Arguments& arguments) {
  const size_t equals = value.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", value, "\" is not a key, then \"=\", then a value");
  }
  arguments.settings[std::string(value.substr(0, equals))] = value.substr(equals + 1);
  return absl::OkStatus();
}

absl::Status SetMemoryLimit(std::string_view value, Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(arguments.memory_limit, ParseBytes(value));
  return absl::OkStatus();
}

absl::Status SetLargest(std::string_view value, Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(arguments.largest, ParseBytes(value));
  if (arguments.largest >= kMiB && arguments.largest <= 64 * kGiB) return absl::OkStatus();
  return InvalidArgument("\"", value, "\" is not from 1MiB to 64GiB");
}

template <auto kField>
absl::Status AddVariable(std::string_view value, Arguments& arguments) {
  if (const size_t equals = value.find('='); equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", value, "\" is not a name, then \"=\", then a value");
  }
  (arguments.*kField).emplace_back(value);
  return absl::OkStatus();
}

absl::Status SetTimeout(std::string_view value, Arguments& arguments) {
  absl::Duration timeout;
  if (double seconds = 0; absl::SimpleAtod(value, &seconds) && std::isfinite(seconds)) {
    timeout = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(value, &timeout)) {
    timeout = absl::ZeroDuration();
  }
  if (timeout <= absl::ZeroDuration()) {
    return InvalidArgument("\"", value, "\" is not a positive number of seconds");
  }
  arguments.timeout = timeout;
  return absl::OkStatus();
}

constexpr Flag kJson = {"--json", "", "print one JSON value, and nothing else",
                        SetSwitch<&Arguments::json>};
constexpr Flag kThreads = {"--threads", "N",
                           "compute threads of a worker (default: its share of the cores)",
                           SetCount<&Arguments::threads, kMaxThreads>};
constexpr Flag kMemoryLimit = {"--memory-limit", "SIZE",
                               "memory for a worker's weights and tensors, such as 512MiB or 4GB",
                               SetMemoryLimit};
constexpr Flag kDevice = {"--device", "NAME",
                          "cpu, cuda or cuda:N; with cuda, local workers take the GPUs in turn",
                          SetText<&Arguments::device>};
constexpr Flag kSetting = {"--setting", "KEY=VALUE", "a transport's setting; may be repeated",
                           AddSetting};

// `run` and `plan` share these, so that a command line can be planned before it is run.
std::vector<Flag> WithClusterFlags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {
          kJson,
          {"--local", "N", "use N worker processes on this machine",
           SetCount<&Arguments::local, kMaxWorkers>},
          {"--cluster", "HOST:PORT,...", "use workers that were started with `weft worker`",
           AddItems<&Arguments::cluster>},
          {"--replicas", "R", "spread the requests over R copies of the model",
           SetCount<&Arguments::replicas, kMaxWorkers>},
          {"--transport", "NAME,...", "use only these transports; see `weft plugins`",
           AddItems<&Arguments::transports>},
          kThreads,
          kMemoryLimit,
          kDevice,
          {"--dim", "NAME=SIZE", "plan for this size of a named dimension; may be repeated",
           AddNamedNumber<&Arguments::dims>},
          {"--pin", "NODE=STAGE",
           "put a node on a stage, from 0; * matches any text; may be repeated",
           AddNamedNumber<&Arguments::pins>},
          {"--timeout", "SECONDS", "give up if connecting, loading or a step takes longer",
           SetTimeout},
          kSetting,
      });
  return flags;
}

std::vector<CommandSpec> MakeCommands() {
  return {
      {Command::kRun, "run", true, "Run a model, in this process or across workers",
       R"(  weft run model.onnx --input images=images.npy
  weft run model.onnx --input inputs.npz --output outputs.npz --local 2
  weft run model.onnx --input inputs.npz --local 4 --replicas 2 --repeat 100 --json
  weft run model.onnx --input inputs.npz --cluster 192.0.2.1:7070,192.0.2.2:7070
)",
       WithClusterFlags({
           {"--input", "[NAME=]FILE",
            "feed a .npy, .npz, .safetensors or .pb file; may be repeated", AddInput},
           {"--output", "FILE", "save to a .npz, .npy or .safetensors file (default: a summary)",
            SetText<&Arguments::output>},
           {"--repeat", "N", "time N steps one at a time, then N overlapped",
            SetCount<&Arguments::repeat, std::numeric_limits<int>::max()>},
       })},
      {Command::kPlan, "plan", true, "Show how a model would be cut, without any worker",
       R"(  weft plan model.onnx --local 4 --dim batch=8 --dim sequence=128
  weft plan model.onnx --local 2 --input inputs.npz --memory-limit 2GiB --json
  weft plan model.onnx --local 2 --pin '/embeddings/*=0' --pin '/head/*=1'
)",
       WithClusterFlags({
           {"--input", "[NAME=]FILE", "plan for the shapes in this file; may be repeated",
            AddInput},
       })},
      {Command::kWorker,
       "worker",
       false,
       "Serve stages of models to any number of clients",
       R"(  weft worker --listen 127.0.0.1:7070
  weft worker --listen 0.0.0.0:7070 --insecure --model-root /srv/models --memory-limit 16GiB
)",
       {
           {"--listen", "HOST:PORT", "where to listen; port 0 picks one (default: 127.0.0.1:0)",
            SetText<&Arguments::listen>},
           {"--insecure", "", "allow an address beyond loopback, where anyone may run models",
            SetSwitch<&Arguments::insecure>},
           {"--model-root", "DIR", "read weights from files under DIR; the client sends the rest",
            SetText<&Arguments::model_root>},
           kThreads,
           kMemoryLimit,
           kDevice,
           kSetting,
       }},
      {Command::kLaunch,
       "launch",
       false,
       "Start the ranks of a Group on this machine, and end them all if one fails",
       R"(  weft launch -n 4 -- python train.py --epochs 3
)",
       {{"-n", "N", "how many ranks to start", SetCount<&Arguments::ranks, kMaxRanks>}}},
      {Command::kPlugins,
       "plugins",
       false,
       "List the transports and devices, and whether they work on this machine",
       R"(  weft plugins
  WEFT_PLUGIN_PATH=/opt/weft/plugins weft plugins --json
)",
       {kJson}},
      {Command::kConformance,
       "conformance",
       false,
       "Test a transport plugin, given by file or name, between two processes",
       R"(  weft conformance ./libweft_example.so
  weft conformance shm --case Link --setting shm.ring_bytes=262144 --json
  weft conformance gdr --device simulated --largest 9MiB --timeout 120
)",
       {
           kJson,
           {"--case", "TEXT,...", "run only the cases whose names hold one of these",
            AddItems<&Arguments::cases>},
           {"--skip", "TEXT,...", "leave out the cases whose names hold one of these",
            AddItems<&Arguments::skipped_cases>},
           kSetting,
           {"--device", "NAME[,NAME]", "keep the tensors on GPUs: simulated, cuda or cuda:N",
            SetText<&Arguments::device>},
           {"--env-a", "NAME=VALUE", "a variable for side a's process; may be repeated",
            AddVariable<&Arguments::variables_a>},
           {"--env-b", "NAME=VALUE", "the same for side b", AddVariable<&Arguments::variables_b>},
           {"--listen", "ADDRESS", "for a transport with a bootstrap (default: 127.0.0.1:0)",
            SetText<&Arguments::listen>},
           {"--largest", "SIZE", "try a tensor just over this size (default: 16MiB)", SetLargest},
           {"--in-flight", "N", "start N transfers at once, each way (default: 2500)",
            SetCount<&Arguments::in_flight, 100'000>},
           {"--timeout", "SECONDS", "how long one call or wait may take (default: 20)", SetTimeout},
       }},
  };
}

}  // namespace

std::span<const CommandSpec> Commands() {
  static const auto* const commands = new std::vector<CommandSpec>(MakeCommands());
  return *commands;
}

}  // namespace weft::cli
