#ifndef CORE_GRAPH_ONNX_EXPORT_H_
#define CORE_GRAPH_ONNX_EXPORT_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace weft {

// New elements for some of a model's initializers.
struct Replacements {
  std::span<const std::string> names;
  // Called once for each index of `names`. The result has the initializer's type and shape.
  absl::FunctionRef<absl::StatusOr<Tensor>(size_t index)> fetch;
};

// Writes a copy of the ONNX model at `source` to `path`, which differs only in `replacements`. It
// holds one large initializer at a time. After an error or a crash, the model that was at `path` is
// whole. It refuses to replace a file of the source, from which weights are read on demand.
//
// Tensors that the source keeps in external files go into one file beside `path`.
absl::Status ExportOnnxFile(const std::string& source, const std::string& path,
                            const Replacements& replacements);

// The same for a source in memory.
absl::Status ExportOnnxBytes(std::string_view source, const std::string& path,
                             const Replacements& replacements);

// Finds the errors that ExportOnnxFile would meet before it writes. It leaves nothing behind.
absl::Status CheckOnnxExport(const std::string& source, const std::string& path);

}  // namespace weft

#endif  // CORE_GRAPH_ONNX_EXPORT_H_
