#include "tools/weft/commands.h"

#include <algorithm>
#include <cstdio>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "core/tensorweft.h"
#include "tools/weft/bench.h"
#include "tools/weft/cluster.h"
#include "tools/weft/conformance.h"
#include "tools/weft/doctor/doctor.h"
#include "tools/weft/inputs.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/job/host_file.h"
#include "tools/weft/job/job.h"
#include "tools/weft/launch/launch.h"
#include "tools/weft/load_display.h"
#include "tools/weft/metrics/serve.h"
#include "tools/weft/picture/picture.h"
#include "tools/weft/report.h"
#include "tools/weft/status/serve.h"
#include "tools/weft/status/status.h"
#include "tools/weft/steps.h"
#include "tools/weft/trace/trace_file.h"
#include "tools/weft/train.h"

namespace weft::cli {
namespace {

template <typename Report>
std::string Render(const Arguments& arguments, const Report& report) {
  return arguments.json ? ToJson(report) : ToText(report);
}

// A model may list one value among its outputs twice, but a file has each name once.
template <typename Named>
std::vector<Named> WithoutRepeats(std::vector<Named> all) {
  std::vector<Named> distinct;
  for (Named& item : all) {
    if (std::ranges::find(distinct, item.name, &Named::name) == distinct.end()) {
      distinct.push_back(std::move(item));
    }
  }
  return distinct;
}

struct Job {
  Model model;
  Feeds feeds;
  PlanOptions plan;
};

absl::StatusOr<Job> ReadJob(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(Model model, Model::Load(arguments.model));
  WEFT_ASSIGN_OR_RETURN(const Inputs inputs, ReadInputs(model, arguments.inputs));
  if (arguments.command == Command::kRun) WEFT_RETURN_IF_ERROR(CheckComplete(model, inputs));
  if (!arguments.output.empty()) {
    std::vector<TensorLabel> labels;
    for (const ValueInfo& output : model.outputs()) labels.push_back({output.name, output.dtype});
    WEFT_RETURN_IF_ERROR(CheckTensorFileWritable(arguments.output, WithoutRepeats(labels)));
  }
  Job job = {std::move(model),
             {},
             {.dims = arguments.dims, .pins = arguments.pins, .feedback = arguments.feedback}};
  for (const auto& [name, tensor] : inputs) {
    job.feeds.emplace(name, tensor);
    job.plan.input_shapes[name] = tensor.shape();
  }
  return job;
}

// Finds what is wrong with the files on the command line before any worker is started.
absl::StatusOr<Job> Prepare(const Arguments& arguments) {
  absl::StatusOr<Job> job = ReadJob(arguments);
  if (!job.ok()) return AsBadInput(job.status());
  return job;
}

absl::StatusOr<Session> Load(const Arguments& arguments, const Job& job, const Cluster& cluster) {
  const LoadDisplay display(arguments);
  return Session::Create(job.model, cluster,
                         {.plan = job.plan,
                          .replicas = arguments.replicas,
                          .load_timeout = arguments.timeout.value_or(absl::InfiniteDuration()),
                          .device = arguments.device});
}

absl::StatusOr<RunReport> RunOnCluster(const Arguments& arguments, const Job& job,
                                       const TraceFile& trace) {
  WEFT_ASSIGN_OR_RETURN(const Cluster cluster, OpenCluster(arguments));
  const absl::Cleanup close = [&] { cluster.Close(); };
  const auto recording = trace.Record(cluster);
  const absl::Duration timeout = arguments.timeout.value_or(absl::InfiniteDuration());
  WEFT_ASSIGN_OR_RETURN(const Session session, Load(arguments, job, cluster));
  WEFT_ASSIGN_OR_RETURN(const Steps steps, RunSteps(session, job.feeds,
                                                    {.repeat = arguments.repeat,
                                                     .workers = arguments.workers(),
                                                     .replicas = arguments.replicas,
                                                     .timeout = timeout}));

  RunReport report = {.plan = session.plan(), .timing = steps.timing};
  for (size_t i = 0; i < steps.outputs.size(); ++i) {
    report.outputs.push_back({job.model.outputs()[i].name, steps.outputs[i]});
  }
  report.outputs = WithoutRepeats(std::move(report.outputs));
  if (arguments.json) {
    WEFT_ASSIGN_OR_RETURN(report.workers, cluster.Stats());
    WEFT_ASSIGN_OR_RETURN(report.edges, session.edge_stats());
  }
  return report;
}

absl::StatusOr<std::string> Run(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const Job job, Prepare(arguments));
  WEFT_ASSIGN_OR_RETURN(const TraceFile trace, TraceFile::Open(arguments));
  WEFT_ASSIGN_OR_RETURN(RunReport report, RunOnCluster(arguments, job, trace));
  if (!arguments.output.empty()) {
    WEFT_RETURN_IF_ERROR(RunWithCleanup([&](const Cancellation& interrupted) {
      return WriteTensorFile(arguments.output, report.outputs, interrupted);
    }));
    report.saved_to = arguments.output;
  }
  WEFT_RETURN_IF_ERROR(trace.status());
  return Render(arguments, report);
}

absl::StatusOr<std::string> ShowPlan(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const Job job, Prepare(arguments));
  if (arguments.trainable) {
    WEFT_ASSIGN_OR_RETURN(const ParameterReport report,
                          ListParameters(job.model, {arguments.train, arguments.freeze}));
    return Render(arguments, report);
  }
  WEFT_ASSIGN_OR_RETURN(Plan plan, job.model.MakePlan(arguments.stages(), arguments.memory_limit,
                                                      job.plan, arguments.device));
  if (!arguments.svg.empty()) WEFT_RETURN_IF_ERROR(SavePicture(plan, arguments));
  return Render(arguments, PlanReport{std::move(plan), arguments.replicas});
}

absl::Status Serve(const Arguments& arguments) {
  WorkerOptions options;
  if (!arguments.listen.empty()) options.listen = WithDefaultPort(arguments.listen);
  options.insecure = arguments.insecure;
  options.credentials = arguments.credentials;
  options.model_root = arguments.model_root;
  options.memory_limit = arguments.memory_limit;
  options.threads = arguments.threads;
  options.settings = arguments.settings;
  options.device = arguments.device;
  if (StartedAsLocalWorker()) return ServeWorker(std::move(options));
  std::unique_ptr<metrics::Exporter> exporter;
  return ServeUntilStopped(
      std::move(options), arguments.drain, [&](Worker& worker) -> absl::Status {
        if (arguments.metrics.empty()) return absl::OkStatus();
        WEFT_ASSIGN_OR_RETURN(exporter, ServeMetrics(arguments.metrics, worker));
        std::printf("metrics on %s\n", exporter->url().c_str());
        return absl::OkStatus();
      });
}

}  // namespace

absl::StatusOr<std::string> Execute(const Arguments& arguments) {
  if (arguments.version) return absl::StrCat("weft ", kVersion, "\n");
  if (!arguments.help) {
    if (arguments.job_ranks > 1) return RunAsRank(arguments, Execute);
    switch (arguments.command) {
      case Command::kRun:
        return Run(arguments);
      case Command::kPlan:
        return ShowPlan(arguments);
      case Command::kTrain: {
        WEFT_ASSIGN_OR_RETURN(const TrainReport report, Train(arguments));
        return Render(arguments, report);
      }
      case Command::kWorker:
        return Serve(arguments);
      case Command::kLaunch:
        WEFT_RETURN_IF_ERROR(Launch(arguments.ranks, arguments.rank_command));
        return "";
      case Command::kBench:
        return Bench(arguments);
      case Command::kPlugins:
        return Render(arguments, PluginReport{ListPlugins(), ListDevicePlugins()});
      case Command::kConformance:
        WEFT_RETURN_IF_ERROR(CheckConformance(arguments));
        return "";
      case Command::kStatus:
        WEFT_RETURN_IF_ERROR(ShowStatus(arguments));
        return "";
      case Command::kDoctor:
        WEFT_RETURN_IF_ERROR(Doctor(arguments.json));
        return "";
      case Command::kNone:
        break;
    }
  }
  return Help(arguments.command);
}

}  // namespace weft::cli
