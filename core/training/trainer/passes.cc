#include "core/training/trainer/passes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/graph/gradients/differentiate.h"
#include "core/kernels/training/ops.h"
#include "core/training/trainer/buckets.h"
#include "core/training/trainer/pipeline_order.h"

namespace weft::internal {
namespace {

absl::StatusOr<ValueId> FindOutput(const Graph& graph, const std::string& wanted) {
  std::vector<std::string_view> names;
  for (const ValueId id : graph.outputs) {
    const Value& value = graph.values[id];
    names.push_back(value.name);
    if (!wanted.empty() && value.name != wanted) continue;
    if (value.dtype == DType::kFloat32 || value.dtype == DType::kUnknown) return id;
    return InvalidArgument("output \"", value.name, "\" is ", value.type_string(),
                           ", but a loss reads float32; choose another output");
  }
  return InvalidArgument("the model has no output \"", wanted, "\"; it has ",
                         absl::StrJoin(names, ", "));
}

// Makes the loss's totals the graph's one output, and returns the gradient of the model's.
ValueId AppendLoss(Graph& graph, ValueId output, const TrainerOptions& options, Passes& passes) {
  Writer writer(graph);
  writer.SetScope("loss");
  ValueId labels = kNoValue;
  std::string_view op = kernels::kOwnLossOp;
  Attributes attributes;
  if (options.loss == Loss::kCrossEntropy) {
    op = kernels::kCrossEntropyOp;
    labels = writer.Input({"labels", DType::kInt64});
    attributes.Set("ignore_index", options.ignore_index);
  } else if (options.loss == Loss::kMse) {
    op = kernels::kSquaredErrorOp;
    labels = writer.Input({"labels", DType::kFloat32});
  }
  const ValueId scale = writer.Input({"loss/scale", DType::kFloat32, std::vector<Dim>()});
  if (labels != kNoValue) passes.labels_input = writer.InfoOf(labels).name;
  passes.scale_input = writer.InfoOf(scale).name;

  const ValueInfo results[] = {
      {.dtype = DType::kFloat64, .shape = std::vector<Dim>{int{kernels::kLossTotals}}},
      {.dtype = DType::kFloat32, .shape = writer.InfoOf(output).shape}};
  const std::vector<ValueId> outputs =
      writer.Internal(op, {output, labels, scale}, std::move(attributes), results);
  graph.outputs = {outputs[0]};
  return outputs[1];
}

// The backward pass then starts from what the loss has made, and not from an input.
void ReplaceSeed(Differentiated& result, ValueId gradient) {
  const ValueId seed = result.seeds[0];
  std::erase(result.graph.inputs, seed);
  for (Node& node : result.graph.nodes) std::ranges::replace(node.inputs, seed, gradient);
  std::ranges::replace(result.gradients, seed, gradient);
}

void SortByProducer(const Graph& graph, std::vector<Gradient>& gradients) {
  std::vector<size_t> producers(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId id : graph.nodes[index].outputs) {
      if (id != kNoValue) producers[id] = index;
    }
  }
  std::ranges::stable_sort(gradients, {}, [&](const Gradient& g) { return producers[g.value]; });
}

// Cuts the pass, with the nodes of `write` each as early in the backward half as it can be.
PlacedModel::Halves CutWith(const PlacedModel& placed, const Differentiated& pass,
                            absl::FunctionRef<void(Writer&)> write) {
  Graph graph = pass.graph;
  Writer writer(graph);
  write(writer);
  HoistNodes(graph, pass.graph.nodes.size(), pass.first_backward_node);
  return placed.CutPass(graph, {.first_backward_node = pass.first_backward_node});
}

std::vector<StageLink> LinksOf(const PlacedModel::Halves& halves) {
  std::vector<StageLink> links;
  for (const Plan::Edge& edge : halves.forward.plan.edges) links.push_back({edge.from, edge.to});
  for (const Plan::Edge& edge : halves.backward.plan.edges) links.push_back({edge.to, edge.from});
  return links;
}

}  // namespace

KeptTensor KeptAs(const PlacedModel& placed, const PlacedModel::Variable& parameter) {
  return {placed.KeyOf(parameter), placed.graph.values[parameter.value].weight->shape,
          parameter.owner()};
}

absl::StatusOr<Passes> Passes::Load(const PlacedModel& placed, const TrainerOptions& options) {
  Passes passes;
  Graph graph = placed.graph;
  WEFT_ASSIGN_OR_RETURN(const ValueId output, FindOutput(graph, options.output));
  const ValueId seed = AppendLoss(graph, output, options, passes);
  const std::vector<const PlacedModel::Variable*> parameters = placed.parameters();
  std::vector<ValueId> sources;
  sources.reserve(parameters.size());
  for (const PlacedModel::Variable* parameter : parameters) sources.push_back(parameter->value);
  WEFT_ASSIGN_OR_RETURN(Differentiated pass,
                        Differentiate(std::move(graph), {&output, 1}, sources));
  if (pass.seeds[0] == kNoValue) {
    return InvalidArgument("output \"", placed.graph.values[output].name,
                           "\" depends on no trainable parameter, so there is nothing to train; "
                           "`weft plan --trainable` says why each weight is not trained");
  }
  ReplaceSeed(pass, seed);

  std::vector<Gradient> gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (pass.gradients[i] == kNoValue) continue;
    passes.sums.push_back(KeptAs(placed, *parameters[i]));
    gradients.push_back({passes.sums.back(), pass.gradients[i]});
  }
  SortByProducer(pass.graph, gradients);

  Deployment& deployment = *placed.deployment;
  PlacedModel::Halves halves = CutWith(placed, pass, [&](Writer& writer) {
    for (const Gradient& gradient : gradients) {
      writer.SetScope(gradient.sum.key.name, gradient.sum.stage);
      writer.Put(state_op::kAccumulate, gradient.sum, gradient.value);
    }
  });
  passes.leads = LeadsOf(deployment.stages(), LinksOf(halves));
  WEFT_ASSIGN_OR_RETURN(passes.forward, deployment.Load(std::move(halves.forward)));
  if (deployment.replicas() == 1 || options.micro_batches > 1) {
    WEFT_ASSIGN_OR_RETURN(passes.backward, deployment.Load(std::move(halves.backward)));
    passes.last_backward = passes.backward;
  }
  if (deployment.replicas() == 1) return passes;

  halves = CutWith(placed, pass, [&](Writer& writer) {
    for (const Bucket& bucket : FillBuckets(gradients, options.bucket_bytes)) {
      WriteAllReduce(writer, bucket);
    }
  });
  WEFT_ASSIGN_OR_RETURN(passes.last_backward, deployment.Load(std::move(halves.backward)));
  return passes;
}

}  // namespace weft::internal
