#include "core/training/export.h"

#include "core/base/status.h"
#include "core/graph/onnx_export.h"
#include "core/session/model_state.h"

namespace weft::internal {

absl::Status ExportModel(const Model& model, const std::string& path,
                         std::span<const std::string> names,
                         absl::FunctionRef<absl::StatusOr<Tensor>(size_t index)> fetch) {
  const ModelState& state = ModelState::Of(model);
  if (!state.path.empty()) return ExportOnnxFile(state.path, path, {names, fetch});
  if (!state.bytes.empty()) return ExportOnnxBytes(state.bytes, path, {names, fetch});
  return InvalidArgument("cannot write ", path,
                         ": a model from a GraphBuilder has no ONNX file to ",
                         "copy; save its parameters or a checkpoint instead");
}

}  // namespace weft::internal
