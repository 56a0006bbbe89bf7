#include "core/executor/evaluate.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/executor/scheduler.h"
#include "core/graph/collective_ops.h"
#include "core/graph/dropout.h"

namespace weft {
namespace {

const KernelDef* FindKernel(const KernelRegistry& registry, const Node& node) {
  return registry.Find(node.domain, node.op, node.opset);
}

bool IsPure(const KernelRegistry& registry, const Node& node) {
  for (const auto& [name, body] : node.subgraphs) {
    for (const Node& inner : body->nodes) {
      if (!IsPure(registry, inner)) return false;
    }
  }
  const KernelDef* def = FindKernel(registry, node);
  return def != nullptr && def->pure && !IsRandomDropout(node);
}

}  // namespace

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
  return {
      // A session adds the kernels of collectives, once it knows their ranks.
      .has_kernel =
          [&registry](const Node& node) {
            return FindKernel(registry, node) != nullptr || IsCollective(node);
          },
      .is_pure = [&registry](const Node& node) { return IsPure(registry, node); },
      .evaluate =
          [&registry](const Node& node, std::span<const Tensor> inputs) {
            return EvaluateNode(registry, node, inputs);
          },
  };
}

TypeCheck TypeCheckOf(const KernelRegistry& registry) {
  return [&registry](const Node& node, std::span<const DType> inputs) {
    const KernelDef* def = FindKernel(registry, node);
    if (def == nullptr || def->types.empty() || def->typed_input < 0 ||
        def->typed_input >= std::ssize(inputs)) {
      return absl::OkStatus();
    }
    const DType dtype = inputs[def->typed_input];
    if (dtype == DType::kUnknown || std::ranges::count(def->types, dtype) > 0) {
      return absl::OkStatus();
    }
    return InvalidArgument(dtype, " is not supported, only ", absl::StrJoin(def->types, ", "));
  };
}

}  // namespace weft
