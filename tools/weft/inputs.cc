#include "tools/weft/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

struct Source {
  std::string name;  // Empty: the file names its tensors.
  std::string path;
};

// Not every shell expands a "~" that follows "=".
std::string ExpandHome(const std::string& path) {
  const char* home = std::getenv("HOME");
  return path.starts_with("~/") && home != nullptr ? home + path.substr(1) : path;
}

// Names and paths may both hold '=', so what exists decides.
Source Split(const Model& model, const std::string& value) {
  for (const ValueInfo& input : model.inputs()) {
    if (value.starts_with(input.name + "=")) {
      return {input.name, ExpandHome(value.substr(input.name.size() + 1))};
    }
  }
  const size_t equals = value.find('=');
  if (equals == std::string::npos || access(value.c_str(), F_OK) == 0) {
    return {"", ExpandHome(value)};
  }
  return {value.substr(0, equals), ExpandHome(value.substr(equals + 1))};
}

absl::Status CheckName(const Model& model, const std::string& name) {
  const std::vector<std::string> names = NamesOf(model.inputs());
  if (std::ranges::find(names, name) != names.end()) return absl::OkStatus();
  return InvalidArgument("the model has no input \"", name, "\" (it takes ", Quoted(names), ")",
                         Suggestion(name, names));
}

// The tensors that `source` feeds, under the names of their inputs.
absl::StatusOr<std::vector<NamedTensor>> Read(const Model& model, const Source& source) {
  if (!source.name.empty()) WEFT_RETURN_IF_ERROR(CheckName(model, source.name));
  if (source.path.empty()) return InvalidArgument("--input ", source.name, "= names no file");
  WEFT_ASSIGN_OR_RETURN(std::vector<NamedTensor> tensors, ReadTensorFile(source.path));

  if (!source.name.empty()) {
    const auto chosen = tensors.size() == 1
                            ? tensors.begin()
                            : std::ranges::find(tensors, source.name, &NamedTensor::name);
    if (chosen == tensors.end()) {
      return InvalidArgument(source.path, " has no tensor \"", source.name, "\"; it holds ",
                             Quoted(NamesOf(tensors)));
    }
    return std::vector<NamedTensor>{{source.name, chosen->tensor}};
  }
  if (tensors.size() == 1 && tensors[0].name.empty()) {
    if (model.inputs().size() != 1) {
      return InvalidArgument(source.path, " does not say which input it is for (the model takes ",
                             Quoted(NamesOf(model.inputs())), "); use --input NAME=", source.path);
    }
    tensors[0].name = model.inputs()[0].name;
  }
  for (const NamedTensor& tensor : tensors) {
    WEFT_RETURN_IF_ERROR(Annotate(CheckName(model, tensor.name), source.path));
  }
  return tensors;
}

}  // namespace

absl::StatusOr<Inputs> ReadInputs(const Model& model, const std::vector<std::string>& values) {
  Inputs inputs;
  for (const std::string& value : values) {
    const Source source = Split(model, value);
    WEFT_ASSIGN_OR_RETURN(const std::vector<NamedTensor> tensors, Read(model, source));
    for (const auto& [name, tensor] : tensors) {
      WEFT_RETURN_IF_ERROR(
          Annotate(model.CheckInput(name, tensor.dtype(), tensor.shape()), source.path));
      if (!inputs.emplace(name, tensor).second) {
        return InvalidArgument("input \"", name, "\" is given twice, the second time by ",
                               source.path);
      }
    }
  }
  return inputs;
}

absl::Status CheckComplete(const Model& model, const Inputs& inputs) {
  std::vector<std::string> missing;
  std::string flags;
  for (const ValueInfo& input : model.inputs()) {
    if (inputs.contains(input.name)) continue;
    missing.push_back(absl::StrCat("\"", input.name, "\" (", input.type_string(), ")"));
    absl::StrAppend(&flags, " --input ", input.name, "=FILE");
  }
  if (missing.empty()) return absl::OkStatus();
  return InvalidArgument(missing.size() == 1 ? "missing input " : "missing inputs ",
                         absl::StrJoin(missing, ", "), "; add", flags);
}

absl::Status AsBadInput(const absl::Status& error) {
  return absl::IsResourceExhausted(error) ? error : absl::InvalidArgumentError(error.message());
}

}  // namespace weft::cli
