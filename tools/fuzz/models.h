// What the targets for models and graphs share.

#ifndef TOOLS_FUZZ_MODELS_H_
#define TOOLS_FUZZ_MODELS_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/graph/graph.h"

namespace weft::fuzz {

// Serialized models that between them take most paths through the importer and the rewrites.
std::vector<std::string> SeedModels();

// Stands in for the kernels. It lacks those of the seeds' functions and of a few of ONNX's.
const KernelCatalog& Kernels();

// Whether the importer accepts `model`. Aborts if a worker would then refuse its graph.
bool Imports(std::string_view model, const KernelCatalog& kernels = Kernels());

}  // namespace weft::fuzz

#endif  // TOOLS_FUZZ_MODELS_H_
