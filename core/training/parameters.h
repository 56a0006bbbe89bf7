// Which of a model's weights train, and why.

#ifndef CORE_TRAINING_PARAMETERS_H_
#define CORE_TRAINING_PARAMETERS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/session/model.h"
#include "core/tensor/dtype.h"
#include "core/tensor/shape.h"

namespace weft {

// Globs, in which '*' matches any text, for an initializer's name or its module path. One that
// matches nothing is an error.
struct ParameterOptions {
  std::vector<std::string> train;   // If there are any, only what they match trains.
  std::vector<std::string> freeze;  // Wins over `train`.
};

struct ParameterInfo {
  std::string name;
  std::string module;  // As "encoder.layer.0.output.dense". Empty if the file does not say.
  DType dtype = DType::kUnknown;
  Shape shape;
  std::vector<std::string> users;  // The nodes that read it.
  bool trainable = false;
  std::string reason;  // Why it is or is not, for people to read.
};

struct ParameterReport {
  std::vector<ParameterInfo> initializers;  // In the model's order.
  std::vector<std::string> warnings;        // About weights that look merged or untied.
};

absl::StatusOr<ParameterReport> ListParameters(const Model& model,
                                               const ParameterOptions& options = {});

}  // namespace weft

#endif  // CORE_TRAINING_PARAMETERS_H_
