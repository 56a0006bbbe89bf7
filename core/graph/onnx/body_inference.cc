#include "core/graph/onnx/body_inference.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/graph/onnx/inference.h"

namespace weft::onnx_import {
namespace {

bool AreSame(const Dim& a, const Dim& b) {
  return a.is_fixed() ? a.size == b.size : !b.is_fixed() && !a.name.empty() && a.name == b.name;
}

bool Differ(DType a, DType b) { return a != b && a != DType::kUnknown && b != DType::kUnknown; }

// What holds of a value that may be either of two.
Facts Either(const Facts& a, const Facts& b) {
  Facts facts{a.dtype != DType::kUnknown ? a.dtype : b.dtype};
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return facts;
  facts.shape = a.shape;
  for (size_t axis = 0; axis < a.shape->size(); ++axis) {
    if (!AreSame((*a.shape)[axis], (*b.shape)[axis])) (*facts.shape)[axis] = Dim();
  }
  return facts;
}

// Whether all that is known of the shape `before` also holds `after`.
bool KeepsShape(const Facts& before, const Facts& after) {
  const auto keeps = [](const Dim& a, const Dim& b) {
    return (!a.is_fixed() && a.name.empty()) || AreSame(a, b);
  };
  return !before.shape || (after.shape && std::ranges::equal(*before.shape, *after.shape, keeps));
}

absl::Status CheckScalar(const Facts* facts, DType dtype, std::string_view name) {
  if (facts == nullptr) return absl::OkStatus();
  const std::optional<Shape> shape = FixedShape(*facts);
  if (!Differ(facts->dtype, dtype) && (!shape || NumElements(*shape) == 1)) return absl::OkStatus();
  return InvalidArgument(name, " must be one ", dtype);
}

// The facts of a body's outputs, from those of its parameters and of the node's inputs.
std::vector<Facts> InferBody(const Graph& body, std::vector<Facts> parameters, InputFacts inputs,
                             const KernelCatalog& kernels) {
  for (const Facts* captured : inputs.last(body.inputs.size() - parameters.size())) {
    parameters.push_back(*captured);
  }
  Inference inference(kernels);
  for (ValueId id = 0; id < std::ssize(body.values); ++id) inference[id] = FactsOf(body.values[id]);
  // Where nothing better follows, what the body's values record still holds.
  const auto settle = [&](ValueId id) {
    if (id == kNoValue) return;
    Facts& facts = inference[id];
    if (facts.dtype == DType::kUnknown) facts.dtype = body.values[id].dtype;
    if (!facts.shape) facts.shape = body.values[id].shape;
  };
  for (size_t i = 0; i < parameters.size(); ++i) {
    inference[body.inputs[i]] = std::move(parameters[i]);
    settle(body.inputs[i]);
  }
  for (const Node& node : body.nodes) {
    inference.Visit(node).IgnoreError();  // Sizes that do not suit a body may never reach it.
    std::ranges::for_each(node.outputs, settle);
  }
  std::vector<Facts> results;
  for (const ValueId id : body.outputs) results.push_back(inference[id]);
  return results;
}

absl::StatusOr<std::vector<Facts>> InferIf(const Node& node, InputFacts inputs,
                                           const KernelCatalog& kernels) {
  WEFT_RETURN_IF_ERROR(CheckScalar(inputs[0], DType::kBool, "the condition"));
  const auto branch = [&](bool condition) {
    return InferBody(*node.subgraphs.at(BodyNamesOf(node)[condition ? 0 : 1]), {}, inputs, kernels);
  };
  if (const std::optional<bool> condition = KnownCondition(*inputs[0])) return branch(*condition);
  std::vector<Facts> outputs = branch(true);
  const std::vector<Facts> others = branch(false);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (Differ(outputs[i].dtype, others[i].dtype)) {
      return InvalidArgument("output ", i, " is ", outputs[i].dtype, " in one branch and ",
                             others[i].dtype, " in the other");
    }
    outputs[i] = Either(outputs[i], others[i]);
  }
  return outputs;
}

// The outputs of `iterations` runs of a body, each of which gives `results`.
absl::StatusOr<std::vector<Facts>> Accumulate(const ControlFlow& flow, InputFacts inputs,
                                              std::vector<Facts> results, const Dim& iterations) {
  for (int i = 0; i < flow.carried; ++i) {
    const Facts& initial = *inputs[flow.leading + i];
    if (Differ(initial.dtype, results[i].dtype)) {
      return InvalidArgument("carried value ", i, " starts as ", initial.dtype,
                             ", but the body makes it ", results[i].dtype);
    }
    results[i] = Either(initial, results[i]);
  }
  for (size_t i = 0; i < flow.stacked.size(); ++i) {
    Facts& facts = results[flow.carried + i];
    facts = Facts{facts.dtype, facts.shape};
    if (!facts.shape) continue;
    if (facts.shape->size() >= kMaxRank)
      return InvalidArgument("an output has too many dimensions");
    WEFT_ASSIGN_OR_RETURN(const int axis, flow.stacked[i].AxisIn(std::ssize(*facts.shape) + 1));
    facts.shape->insert(facts.shape->begin() + axis, iterations);
  }
  return results;
}

absl::StatusOr<std::vector<Facts>> InferLoop(const Graph& body, const ControlFlow& flow,
                                             InputFacts inputs, const KernelCatalog& kernels) {
  WEFT_RETURN_IF_ERROR(CheckScalar(inputs[0], DType::kInt64, "the trip count"));
  WEFT_RETURN_IF_ERROR(CheckScalar(inputs[1], DType::kBool, "the condition"));
  WEFT_ASSIGN_OR_RETURN(std::vector<Facts> parameters, InferParameters(flow, inputs));
  const std::optional<std::vector<Dim>>& declared = body.values[body.inputs[1]].shape;
  parameters[1].tensor = Tensor::Of<bool>(Shape(declared ? declared->size() : 0, 1), {true});

  // By induction: if an iteration keeps the shapes that the carried values start with, all do.
  for (int i = 2; i < flow.parameters(); ++i) parameters[i].shape = inputs[i]->shape;
  std::vector<Facts> results = InferBody(body, std::move(parameters), inputs, kernels);
  for (int i = 0; i < flow.carried; ++i) {
    if (KeepsShape(*inputs[2 + i], results[1 + i])) continue;
    results.clear();
    for (const ValueId id : body.outputs) results.push_back(FactsOf(body.values[id]));
    break;
  }
  WEFT_RETURN_IF_ERROR(CheckScalar(results.data(), DType::kBool, "the body's condition"));

  Dim iterations;
  if (inputs[0] != nullptr && inputs[0]->tensor && KnownCondition(results[0]) == true &&
      (inputs[1] == nullptr || KnownCondition(*inputs[1]) == true)) {
    iterations = std::max<int64_t>(0, *inputs[0]->tensor.data<int64_t>());
  }
  results.erase(results.begin());
  return Accumulate(flow, inputs, std::move(results), iterations);
}

absl::StatusOr<std::vector<Facts>> InferScan(const Graph& body, const ControlFlow& flow,
                                             InputFacts inputs, const KernelCatalog& kernels) {
  WEFT_ASSIGN_OR_RETURN(std::vector<Facts> parameters, InferParameters(flow, inputs));
  Dim length;
  if (const auto& shape = inputs[flow.carried]->shape) {
    WEFT_ASSIGN_OR_RETURN(const int axis, flow.scanned[0].AxisIn(std::ssize(*shape)));
    length = (*shape)[axis];
  }
  return Accumulate(flow, inputs, InferBody(body, std::move(parameters), inputs, kernels), length);
}

}  // namespace

std::optional<bool> KnownCondition(const Facts& facts) {
  if (facts.tensor.dtype() != DType::kBool || facts.tensor.size() != 1) return std::nullopt;
  return *facts.tensor.data<bool>();
}

absl::StatusOr<std::vector<Facts>> InferParameters(const ControlFlow& flow, InputFacts inputs) {
  std::vector<Facts> parameters;
  const bool is_loop = flow.leading > 0;
  if (is_loop) parameters = {Facts{DType::kInt64}, Facts{DType::kBool}};
  for (const Facts* initial : inputs.subspan(flow.leading, flow.carried)) {
    // A Scan's states must keep their shapes, but a Loop's may grow.
    parameters.push_back({initial->dtype, is_loop ? std::nullopt : initial->shape});
  }
  for (size_t i = 0; i < flow.scanned.size(); ++i) {
    const Facts& whole = *inputs[flow.carried + i];
    Facts& slice = parameters.emplace_back(Facts{whole.dtype, whole.shape});
    if (!slice.shape) continue;
    WEFT_ASSIGN_OR_RETURN(const int axis, flow.scanned[i].AxisIn(std::ssize(*slice.shape)));
    slice.shape->erase(slice.shape->begin() + axis);
  }
  return parameters;
}

absl::StatusOr<std::vector<Facts>> InferControlFlow(const Node& node, InputFacts inputs,
                                                    const KernelCatalog& kernels) {
  WEFT_ASSIGN_OR_RETURN(const ControlFlow flow, ControlFlow::Read(node));
  WEFT_RETURN_IF_ERROR(flow.CheckBodies(node));
  if (node.Is("If")) return InferIf(node, inputs, kernels);
  const Graph& body = *node.subgraphs.at("body");
  return node.Is("Loop") ? InferLoop(body, flow, inputs, kernels)
                         : InferScan(body, flow, inputs, kernels);
}

}  // namespace weft::onnx_import
