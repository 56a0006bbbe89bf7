#include "core/graph/rewrite/optimize.h"

#include <memory>
#include <utility>

#include "core/base/status.h"
#include "core/graph/rewrite/passes.h"
#include "core/graph/subgraphs.h"

namespace weft {

absl::Status Optimize(Graph& graph, const KernelCatalog& kernels) {
  return Optimize(graph, kernels, kernels);
}

absl::Status Optimize(Graph& graph, const KernelCatalog& kernels, const KernelCatalog& in_bodies) {
  if (absl::Status status = graph.Validate(); !status.ok()) return status;
  for (const auto pass : {
           rewrite::MergeCommonSubexpressions,
           rewrite::AbsorbWeightTransposes,  // Before folding would copy the weight.
           rewrite::FoldConstants,
           rewrite::MergeCommonSubexpressions,
           rewrite::FuseQuantized,
           rewrite::FoldBatchNorm,
           rewrite::FuseGelu,
           rewrite::FuseLayerNorm,
           rewrite::FuseAttention,  // Before its mask is taken for a product's addend.
           rewrite::UseChannelsLast,
           rewrite::FuseEpilogues,
           rewrite::MarkSharedWeights,
       }) {
    pass(graph, kernels);
    // What a pass leaves behind would count as readers in the next.
    rewrite::RemoveDeadCode(graph, kernels);
  }
  BindCapturedWeights(graph);
  rewrite::RemoveDeadCode(graph, kernels);
  for (Node& node : graph.nodes) {
    for (auto& [name, body] : node.subgraphs) {
      Graph optimized = *std::exchange(body, nullptr);
      const absl::Status status = Optimize(optimized, in_bodies);
      body = std::make_shared<Graph>(std::move(optimized));
      if (!status.ok()) return Annotate(status, node.Describe());
    }
  }
  return absl::OkStatus();
}

}  // namespace weft
