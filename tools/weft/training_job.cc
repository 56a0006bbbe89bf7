#include "tools/weft/training_job.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "core/graph/onnx_export.h"
#include "tools/weft/inputs.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

constexpr int64_t kDefaultBatchSize = 32;

template <typename Kind>
Kind WithCommonFlags(Kind optimizer, const Arguments& arguments) {
  optimizer.lr = arguments.lr.value_or(optimizer.lr);
  optimizer.weight_decay = arguments.weight_decay.value_or(optimizer.weight_decay);
  return optimizer;
}

absl::StatusOr<TrainerOptions> OptionsFor(const Model& model, const Arguments& arguments) {
  TrainerOptions options;
  options.session.plan = {.dims = arguments.dims, .pins = arguments.pins};
  options.session.replicas = arguments.replicas;
  options.session.load_timeout = arguments.timeout.value_or(absl::InfiniteDuration());
  options.session.device = arguments.device;
  options.parameters = {arguments.train, arguments.freeze};
  if (arguments.loss == "mse") options.loss = Loss::kMse;
  if (arguments.loss == "model") options.loss = Loss::kModel;
  options.output = arguments.loss_output;
  options.ignore_index = arguments.ignore_index;
  if (arguments.optimizer == "adamw") {
    options.optimizer = WithCommonFlags(AdamW(), arguments);
  } else {
    options.optimizer = WithCommonFlags(Sgd{.momentum = arguments.momentum.value_or(0)}, arguments);
  }
  options.max_gradient_norm = arguments.clip_norm.value_or(0);
  options.micro_batches = arguments.micro_batches;

  const std::vector<std::string> outputs = NamesOf(model.outputs());
  if (options.output.empty() || std::ranges::count(outputs, options.output) > 0) return options;
  return InvalidArgument("--loss-output: the model has no output \"", options.output, "\" (it has ",
                         Quoted(outputs), ")", Suggestion(options.output, outputs));
}

absl::Status CheckWritable(const Arguments& arguments) {
  if (!arguments.checkpoint.empty()) {
    std::error_code error;
    std::filesystem::create_directories(arguments.checkpoint, error);
    if (!error && access(arguments.checkpoint.c_str(), W_OK | X_OK) != 0) {
      error.assign(errno, std::generic_category());
    }
    if (error) {
      return InvalidArgument("cannot save checkpoints in ", arguments.checkpoint, ": ",
                             error.message());
    }
  }
  if (arguments.output.empty()) return absl::OkStatus();
  for (const std::string& data : {arguments.data, arguments.validation}) {
    if (std::error_code error; std::filesystem::equivalent(arguments.output, data, error)) {
      return InvalidArgument("--output would replace the data in ", data);
    }
  }
  return CheckOnnxExport(arguments.model, arguments.output);
}

// A model that was exported without a dynamic batch axis takes only full batches, and whole.
absl::Status ChooseBatchSize(const Arguments& arguments, TrainingJob& job) {
  job.batch_size = arguments.batch_size > 0 ? arguments.batch_size : kDefaultBatchSize;
  for (const ValueInfo& input : job.model.inputs()) {
    if (!input.shape || input.shape->empty() || !input.shape->front().is_fixed()) continue;
    const int64_t fixed = input.shape->front().size;
    if (arguments.batch_size == 0) job.batch_size = fixed;
    if (job.options.micro_batches == 0) job.options.micro_batches = 1;
    if (fixed == 0 || job.batch_size != fixed || job.data.rows % fixed != 0 ||
        (job.validation && job.validation->rows % fixed != 0)) {
      return InvalidArgument("input \"", input.name, "\" is ", input.type_string(),
                             ", so every batch must have ", Count(fixed, "sample"),
                             "; export the model with a dynamic batch size, or make --batch-size ",
                             fixed, " and the number of samples a multiple of it");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TrainingJob> Read(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(Model model, Model::Load(arguments.model));
  TrainingJob job = {std::move(model)};
  WEFT_ASSIGN_OR_RETURN(job.options, OptionsFor(job.model, arguments));
  WEFT_ASSIGN_OR_RETURN(ParameterReport parameters,
                        ListParameters(job.model, job.options.parameters));
  job.warnings = std::move(parameters.warnings);
  if (arguments.output.empty() && arguments.checkpoint.empty()) {
    job.warnings.emplace_back("nothing will be saved; give --output or --checkpoint");
  }

  WEFT_ASSIGN_OR_RETURN(job.data,
                        ReadDataSet(arguments.data, arguments.labels, job.model, job.options));
  if (!arguments.validation.empty()) {
    WEFT_ASSIGN_OR_RETURN(job.validation, ReadDataSet(arguments.validation, arguments.labels,
                                                      job.model, job.options));
  }
  WEFT_RETURN_IF_ERROR(ChooseBatchSize(arguments, job));
  for (const auto& [name, tensor] : job.data.feeds) {
    Shape shape = tensor.shape();
    if (shape.empty()) {
      job.options.shared_inputs.push_back(name);
    } else {
      shape[0] = std::min(shape[0], job.batch_size);
    }
    job.options.session.plan.input_shapes[name] = shape;
  }
  WEFT_RETURN_IF_ERROR(CheckWritable(arguments));
  return job;
}

}  // namespace

absl::StatusOr<TrainingJob> ReadTrainingJob(const Arguments& arguments) {
  absl::StatusOr<TrainingJob> job = Read(arguments);
  if (!job.ok()) return AsBadInput(job.status());
  return job;
}

}  // namespace weft::cli
