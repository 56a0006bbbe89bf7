#ifndef TOOLS_WEFT_TRAINING_JOB_H_
#define TOOLS_WEFT_TRAINING_JOB_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensorweft.h"
#include "tools/weft/arguments.h"
#include "tools/weft/data_set.h"

namespace weft::cli {

// What a `weft train` command line asks for, with its files read.
struct TrainingJob {
  Model model;
  TrainerOptions options;
  DataSet data;
  std::optional<DataSet> validation;
  int64_t batch_size = 0;
  std::vector<std::string> warnings;
};

// Finds what is wrong with the model, the data and the places to write, before any worker is
// started. It makes the checkpoint's folder.
absl::StatusOr<TrainingJob> ReadTrainingJob(const Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_TRAINING_JOB_H_
