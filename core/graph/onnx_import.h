#ifndef CORE_GRAPH_ONNX_IMPORT_H_
#define CORE_GRAPH_ONNX_IMPORT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/graph/type_check.h"

namespace weft {

// Reads an ONNX model. Large weights stay in their files, whether inline or external. Constant
// nodes become weights, and functions with no kernel are inlined. Names of values, and of nodes,
// are unique and not empty. If operators have no kernel, or `check_types` refuses their
// inputs, the error lists them all, before any other.
absl::StatusOr<Graph> ImportOnnxFile(const std::string& path, const KernelCatalog& kernels,
                                     const TypeCheck& check_types = {});

// The same for a model in memory, which may not refer to external data. Keeps nothing of `bytes`.
absl::StatusOr<Graph> ImportOnnxBytes(std::string_view bytes, const KernelCatalog& kernels,
                                      const TypeCheck& check_types = {});

// Does for a graph made in code what importing does after parsing: refuses unsupported operators,
// inlines ONNX's functions, checks nodes against their schemas, and infers types.
absl::Status FinishGraph(Graph& graph, const KernelCatalog& kernels,
                         const TypeCheck& check_types = {});

// The newest version of ONNX's own operator set that can be imported.
int NewestOnnxOpset();

}  // namespace weft

#endif  // CORE_GRAPH_ONNX_IMPORT_H_
