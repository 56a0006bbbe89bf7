#include "tools/weft/flags.h"

#include <limits>
#include <utility>

#include "tools/weft/flag_values.h"

namespace weft::cli {
namespace {

// Guards against a slip of the finger, such as a port given as a count.
constexpr int kMaxWorkers = 1024;
constexpr int kMaxThreads = 1024;
constexpr int kMaxRanks = 512;
constexpr int kNoLimit = std::numeric_limits<int>::max();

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
constexpr Flag kCluster = {
    "--cluster", "HOST:PORT,...|FILE",
    "use workers that were started with `weft worker`; a file has one a line",
    AddItems<&Arguments::cluster>};
constexpr Flag kTrace = {"--trace", "FILE", "write a timeline of all workers, which Perfetto opens",
                         SetText<&Arguments::trace>};
constexpr Flag kInsecureJob = {"--insecure", "",
                               "under a launcher, meet beyond loopback with no token or TLS",
                               SetSwitch<&Arguments::insecure>};
constexpr Flag kTrain = {"--train", "GLOB",
                         "train only these initializers or modules; may be repeated",
                         AddText<&Arguments::train>};
constexpr Flag kFreeze = {"--freeze", "GLOB", "leave these as they are; may be repeated",
                          AddText<&Arguments::freeze>};

// For every command that listens or dials. No flag takes the token itself, which `ps` would show.
std::vector<Flag> WithCredentialFlags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {
          {"--token-file", "FILE", "holds the secret that all members share (default: $WEFT_TOKEN)",
           SetCredential<&Credentials::token_file>},
          {"--tls-cert", "FILE", "this process's certificate, for mutual TLS",
           SetCredential<&Credentials::tls_certificate>},
          {"--tls-key", "FILE", "its private key", SetCredential<&Credentials::tls_key>},
          {"--tls-ca", "FILE", "the authority that signs every member's certificate",
           SetCredential<&Credentials::tls_authority>},
      });
  return flags;
}

// `run`, `train` and `plan` share these, so that a command line can be planned before it is run.
std::vector<Flag> WithClusterFlags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {
          kJson,
          {"--local", "N", "use N worker processes on this machine",
           SetCount<&Arguments::local, kMaxWorkers>},
          kCluster,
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
          {"--feedback", "INPUT=OUTPUT",
           "keep an input on the stage of the output that it is fed from; may be repeated",
           AddFeedback},
          {"--timeout", "SECONDS", "give up if connecting, loading or a step takes longer",
           SetTimeout},
          kSetting,
      });
  return WithCredentialFlags(std::move(flags));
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
            "feed a .npy, .npz, .safetensors or .pb file; may be repeated",
            AddText<&Arguments::inputs>},
           {"--output", "FILE", "save to a .npz, .npy or .safetensors file (default: a summary)",
            SetText<&Arguments::output>},
           {"--repeat", "N", "time N steps one at a time, then N overlapped",
            SetCount<&Arguments::repeat, kNoLimit>},
           kTrace,
           kInsecureJob,
       })},
      {Command::kPlan, "plan", true, "Show how a model would be cut, without any worker",
       R"(  weft plan model.onnx --local 4 --dim batch=8 --dim sequence=128
  weft plan model.onnx --local 2 --input inputs.npz --memory-limit 2GiB --json
  weft plan model.onnx --local 2 --pin '/embeddings/*=0' --pin '/head/*=1'
  weft plan model.onnx --local 4 --svg plan.svg
  weft plan model.onnx --trainable --freeze 'embeddings.*'
)",
       WithClusterFlags({
           {"--input", "[NAME=]FILE", "plan for the shapes in this file; may be repeated",
            AddText<&Arguments::inputs>},
           {"--svg", "FILE", "also draw the stages and edges, to a .svg file",
            SetText<&Arguments::svg>},
           {"--trainable", "", "list instead which initializers train, and why",
            SetSwitch<&Arguments::trainable>},
           kTrain,
           kFreeze,
       })},
      {Command::kTrain, "train", true, "Train a model, in this process or across workers",
       R"(  weft train model.onnx --data train.npz --labels y --loss cross_entropy --output trained.onnx
  weft train model.onnx --data train.npz --labels y --loss mse --optimizer adamw --epochs 20 \
      --validation test.npz --checkpoint run1 --local 4 --replicas 2
)",
       WithClusterFlags({
           {"--data", "FILE", "a .npz or .safetensors file, with a row for each sample",
            SetText<&Arguments::data>},
           {"--labels", "NAME", "the array that holds the labels", SetText<&Arguments::labels>},
           {"--loss", "KIND", "cross_entropy, mse, or model if the model outputs its loss",
            SetLoss},
           {"--loss-output", "NAME", "the output that the loss reads (default: the first)",
            SetText<&Arguments::loss_output>},
           {"--ignore-index", "N", "a label that cross_entropy skips (default: -100)",
            SetIgnoreIndex},
           {"--optimizer", "KIND", "sgd or adamw (default: sgd)", SetOptimizer},
           {"--lr", "X", "the learning rate (default: 0.01 for sgd, 0.001 for adamw)",
            SetAmount<&Arguments::lr>},
           {"--momentum", "X", "for sgd (default: 0)", SetAmount<&Arguments::momentum>},
           {"--weight-decay", "X", "as in PyTorch (default: 0 for sgd, 0.01 for adamw)",
            SetAmount<&Arguments::weight_decay>},
           {"--clip-norm", "X", "scale the gradients down to at most this norm",
            SetAmount<&Arguments::clip_norm>},
           {"--epochs", "N", "passes over the data, counting a checkpoint's (default: 1)",
            SetCount<&Arguments::epochs, kNoLimit>},
           {"--batch-size", "N", "samples a step, over all replicas (default: 32)",
            SetCount<&Arguments::batch_size, kNoLimit>},
           {"--micro-batches", "N", "cut each replica's share of a batch into N parts",
            SetCount<&Arguments::micro_batches, kNoLimit>},
           {"--seed", "N", "decides the order of the samples (default: 0)", SetSeed},
           kTrain,
           kFreeze,
           {"--validation", "FILE", "evaluate these samples after each epoch",
            SetText<&Arguments::validation>},
           {"--checkpoint", "DIR", "save checkpoints here, and resume from one that is there",
            SetText<&Arguments::checkpoint>},
           {"--checkpoint-every", "STEPS", "how often to save (default: each epoch)",
            SetCount<&Arguments::checkpoint_every, kNoLimit>},
           {"--reconnect", "SECONDS",
            "wait this long for a lost worker, then resume (default: 60 with --cluster)",
            SetAmount<&Arguments::reconnect>},
           {"--output", "FILE", "write the trained ONNX model", SetText<&Arguments::output>},
           kTrace,
           kInsecureJob,
       })},
      {Command::kWorker, "worker", false, "Serve stages of models to any number of clients",
       R"(  weft worker --listen 127.0.0.1:7070
  weft worker --listen 0.0.0.0:7070 --token-file token --model-root /srv/models --memory-limit 16GiB
)",
       WithCredentialFlags({
           {"--listen", "HOST:PORT", "where to listen; port 0 picks one (default: 127.0.0.1:0)",
            SetText<&Arguments::listen>},
           {"--insecure", "", "listen beyond loopback with no token or TLS: anyone may run models",
            SetSwitch<&Arguments::insecure>},
           {"--model-root", "DIR", "read weights from files under DIR; the client sends the rest",
            SetText<&Arguments::model_root>},
           {"--metrics", "HOST:PORT", "serve Prometheus metrics there, at /metrics",
            SetText<&Arguments::metrics>},
           {"--drain", "SECONDS",
            "after SIGTERM, how long the steps in flight may take (default: 25)",
            SetAmount<&Arguments::drain>},
           kThreads,
           kMemoryLimit,
           kDevice,
           kSetting,
       })},
      {Command::kStatus, "status", false, "Show what running workers hold, do and wait for",
       R"(  weft status --cluster 192.0.2.1:7070,192.0.2.2:7070 --token-file token
  weft status --cluster hosts.txt --json
)",
       WithCredentialFlags({
           kCluster,
           kJson,
           {"--timeout", "SECONDS", "how long a worker may take to answer (default: 5)",
            SetTimeout},
           kSetting,
       })},
      {Command::kDoctor,
       "doctor",
       false,
       "Check this machine, and say how to fix what is wrong with it",
       R"(  weft doctor
  weft doctor --json
)",
       {kJson}},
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
      {Command::kBench, "bench", false, "Time each transport's latency, bandwidth and all-reduce",
       R"(  weft bench
  weft bench -n 4 --transport shm,tcp --largest 16MiB --json
  RANK=0 WORLD_SIZE=2 MASTER_ADDR=192.0.2.1 MASTER_PORT=7070 weft bench --token-file token
)",
       WithCredentialFlags({
           kJson,
           {"-n", "N", "ranks to start on this machine, if no launcher did (default: 2)",
            SetCount<&Arguments::ranks, kMaxRanks>},
           {"--transport", "NAME,...", "time only these transports",
            AddItems<&Arguments::transports>},
           {"--largest", "SIZE", "time no tensor above this size (default: 256MiB)", SetLargest},
           {"--insecure", "", "meet beyond loopback with no token or TLS: anyone may join",
            SetSwitch<&Arguments::insecure>},
           {"--timeout", "SECONDS", "how long the ranks may take to meet (default: 60)",
            SetTimeout},
           kSetting,
       })},
  };
}

}  // namespace

std::span<const CommandSpec> Commands() {
  static const auto* const commands = new std::vector<CommandSpec>(MakeCommands());
  return *commands;
}

}  // namespace weft::cli
