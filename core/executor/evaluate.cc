#include "core/executor/evaluate.h"

#include <utility>

#include "core/base/status.h"
#include "core/executor/scheduler.h"
#include "core/graph/collective_ops.h"

namespace weft {

absl::StatusOr<std::vector<Tensor>> EvaluateGraph(const KernelRegistry& registry, Graph graph,
                                                  std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs(graph.outputs.size());
  WEFT_ASSIGN_OR_RETURN(auto program, Program::Compile(std::move(graph), registry));
  StepRequest request;
  for (const Tensor& input : inputs) request.inputs.emplace_back(input);
  request.on_output = [&](int index, const Tensor& value) {
    outputs[index] = value;
    return absl::OkStatus();
  };
  Promise<> promise;
  const Future<> done = promise.future();
  request.on_done = std::move(promise);
  StartStep(std::move(program), std::move(request));
  done.WaitFor(absl::InfiniteDuration());  // Not to be interrupted: the step writes to `outputs`.
  WEFT_RETURN_IF_ERROR(done.Await());
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> EvaluateNode(const KernelRegistry& registry, const Node& node,
                                                 std::span<const Tensor> inputs) {
  Graph graph;
  Node& copy = graph.nodes.emplace_back(node);
  std::vector<Tensor> feeds;
  copy.inputs.clear();
  for (const Tensor& input : inputs) {
    copy.inputs.push_back(input ? graph.AddValue({{.dtype = input.dtype()}}) : kNoValue);
    if (!input) continue;
    graph.inputs.push_back(copy.inputs.back());
    feeds.push_back(input);
  }
  for (ValueId& id : copy.outputs) {
    if (id == kNoValue) continue;
    id = graph.AddValue({});
    graph.outputs.push_back(id);
  }
  WEFT_ASSIGN_OR_RETURN(std::vector<Tensor> present,
                        EvaluateGraph(registry, std::move(graph), feeds));
  std::vector<Tensor> outputs;
  for (auto next = present.begin(); const ValueId id : node.outputs) {
    outputs.push_back(id == kNoValue ? Tensor() : std::move(*next++));
  }
  return outputs;
}

KernelCatalog CatalogOf(const KernelRegistry& registry) {
  const auto find = [&registry](const Node& node) {
    return registry.Find(node.domain, node.op, node.opset);
  };
  return {
      // A session adds the kernels of collectives, once it knows their ranks.
      .has_kernel =
          [find](const Node& node) { return find(node) != nullptr || IsCollective(node); },
      .is_pure =
          [find](const Node& node) {
            const KernelDef* def = find(node);
            return def != nullptr && def->pure;
          },
      .evaluate =
          [&registry](const Node& node, std::span<const Tensor> inputs) {
            return EvaluateNode(registry, node, inputs);
          },
  };
}

}  // namespace weft
