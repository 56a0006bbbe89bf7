#ifndef TOOLS_WEFT_INPUTS_H_
#define TOOLS_WEFT_INPUTS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensorweft.h"

namespace weft::cli {

using Inputs = std::map<std::string, Tensor>;

// Reads the values of --input, each "NAME=FILE" or "FILE". Every tensor in the result suits the
// model's input of that name, but some inputs may be missing.
absl::StatusOr<Inputs> ReadInputs(const Model& model, const std::vector<std::string>& values);

// Names the inputs that are missing, and says how to give them.
absl::Status CheckComplete(const Model& model, const Inputs& inputs);

// For an error about a file on the command line. Whatever the system calls such a fault (no
// permission, say), it is bad input.
absl::Status AsBadInput(const absl::Status& error);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_INPUTS_H_
