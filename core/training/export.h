// Writes a trained model as an ONNX file. Internal.

#ifndef CORE_TRAINING_EXPORT_H_
#define CORE_TRAINING_EXPORT_H_

#include <cstddef>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/session/model.h"
#include "core/tensor/tensor.h"

namespace weft::internal {

// Writes the file that `model` came from to `path`, whole or not at all, with new elements for the
// initializers `names`. It calls `fetch` once for each index of `names`, and
// holds one result at a time.
absl::Status ExportModel(const Model& model, const std::string& path,
                         std::span<const std::string> names,
                         absl::FunctionRef<absl::StatusOr<Tensor>(size_t index)> fetch);

}  // namespace weft::internal

#endif  // CORE_TRAINING_EXPORT_H_
