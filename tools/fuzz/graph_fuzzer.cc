// The graph that a client sends a worker, and the rewrites that the worker then applies.

#include "absl/log/check.h"
#include "core/graph/graph_codec.h"
#include "core/graph/onnx_import.h"
#include "core/graph/rewrite/optimize.h"
#include "tools/fuzz/fuzzer.h"
#include "tools/fuzz/models.h"

namespace weft::fuzz {
namespace {

class GraphFuzzer final : public Fuzzer {
 public:
  std::vector<std::string> Seeds() override {
    std::vector<std::string> seeds;
    for (const std::string& model : SeedModels()) {
      seeds.push_back(EncodeGraph(ImportOnnxBytes(model, Kernels()).value()));
    }
    return seeds;
  }

  bool Run(std::string_view input) override {
    absl::StatusOr<Graph> graph = DecodeGraph(input);
    if (!graph.ok()) return false;
    CHECK_OK(DecodeGraph(EncodeGraph(*graph)));
    // As on a worker that finds none of the files.
    for (Value& value : graph->values) {
      if (value.weight && value.weight->tensor() == nullptr) value.weight->data = std::monostate();
    }
    if (Optimize(*graph, Kernels()).ok()) CHECK_OK(graph->Validate());
    return true;
  }
};

[[maybe_unused]] const bool kIsRegistered = Register<GraphFuzzer>("graph");

}  // namespace
}  // namespace weft::fuzz
