#include "core/graph/onnx/inference.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/graph/collective_ops.h"
#include "core/graph/onnx/body_inference.h"
#include "core/graph/onnx/schema.h"
#include "core/graph/onnx/vendor_ops.h"

namespace weft::onnx_import {
namespace {

using Elements = std::vector<Facts::Element>;

std::optional<Elements> ElementsOf(const Facts* facts) {
  if (facts == nullptr) return std::nullopt;
  if (facts->elements) return facts->elements;
  const std::optional<Shape> shape = FixedShape(*facts);
  if (facts->dtype != DType::kInt64 || !shape || shape->size() > 1 ||
      NumElements(*shape) > kMaxRank) {
    return std::nullopt;
  }
  Elements elements(NumElements(*shape));
  for (size_t i = 0; facts->tensor && i < elements.size(); ++i) {
    elements[i].number = facts->tensor.values<int64_t>()[i];
  }
  return elements;
}

// The one number that an input holds; `absent` if it is left out.
std::optional<int64_t> NumberAt(InputFacts inputs, size_t index, std::optional<int64_t> absent) {
  if (index >= inputs.size() || inputs[index] == nullptr) return absent;
  const std::optional<Elements> elements = ElementsOf(inputs[index]);
  return elements && elements->size() == 1 ? elements->front().number : std::nullopt;
}

// Negative bounds count from the back, as in Python.
Elements Sliced(const Elements& all, int64_t start, int64_t end) {
  const auto clamp = [size = std::ssize(all)](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
  };
  return {all.begin() + clamp(start), all.begin() + std::max(clamp(start), clamp(end))};
}

std::optional<Elements> ShapeElements(const Node& node, const Facts& input) {
  if (!input.shape) return std::nullopt;
  Elements all;
  for (const Dim& dim : *input.shape) {
    all.push_back({dim.is_fixed() ? std::optional(dim.size) : std::nullopt, dim.name});
  }
  return Sliced(all, node.attributes.Get<int64_t>("start", 0).value_or(0),
                node.attributes.Get<int64_t>("end", INT64_MAX).value_or(INT64_MAX));
}

std::optional<Elements> SizeElements(const Facts& input) {
  const std::optional<Shape> shape = FixedShape(input);
  if (!shape) return std::nullopt;
  return Elements{{NumElements(*shape)}};
}

std::optional<Elements> Gathered(const Elements& all, const Facts* indices) {
  std::optional<Elements> picked = ElementsOf(indices);
  if (!picked) return std::nullopt;
  for (Facts::Element& element : *picked) {
    const std::optional<int64_t> index = element.number;
    if (!index || *index < -std::ssize(all) || *index >= std::ssize(all)) return std::nullopt;
    element = all[*index < 0 ? *index + std::ssize(all) : *index];
  }
  return picked;
}

// Follows the operators with which exporters take shapes apart and put them together again.
std::optional<Elements> OutputElements(const Node& node, InputFacts inputs) {
  if (node.Is("Shape")) return ShapeElements(node, *inputs[0]);
  if (node.Is("Size")) return SizeElements(*inputs[0]);
  std::optional<Elements> first = ElementsOf(inputs[0]);
  if (!first) return std::nullopt;
  if (node.Is("Identity") || node.Is("Cast") || node.Is("Reshape") || node.Is("Squeeze") ||
      node.Is("Unsqueeze")) {
    return first;
  }
  if (node.Is("Gather")) return Gathered(*first, inputs[1]);
  if (node.Is("Concat")) {
    for (const Facts* input : inputs.subspan(1)) {
      const std::optional<Elements> more = ElementsOf(input);
      if (!more) return std::nullopt;
      first->insert(first->end(), more->begin(), more->end());
    }
    return first;
  }
  if (node.Is("Slice") && NumberAt(inputs, 4, 1) == 1) {
    const std::optional<int64_t> start = NumberAt(inputs, 1, std::nullopt);
    const std::optional<int64_t> end = NumberAt(inputs, 2, std::nullopt);
    if (start && end) return Sliced(*first, *start, *end);
  }
  return std::nullopt;
}

void FollowElements(const Node& node, InputFacts inputs, Facts& output) {
  if (inputs.empty() || inputs[0] == nullptr) return;
  const std::optional<Elements> blank = ElementsOf(&output);
  if (!blank) return;
  std::optional<Elements> elements = OutputElements(node, inputs);
  if (!elements || elements->size() != blank->size()) return;
  std::vector<int64_t> numbers;
  for (const Facts::Element& element : *elements) {
    if (element.number) numbers.push_back(*element.number);
  }
  if (numbers.size() == elements->size()) {
    output.tensor = Tensor::Of<int64_t>(*FixedShape(output), numbers);
  } else {
    output.elements = std::move(elements);
  }
}

absl::StatusOr<std::vector<Facts>> InferCollective(const Node& node, InputFacts inputs) {
  ValueInfo input;
  if (!inputs.empty() && inputs[0] != nullptr) input = {"", inputs[0]->dtype, inputs[0]->shape};
  WEFT_ASSIGN_OR_RETURN(auto shape, InferCollectiveShape(node, input));
  return std::vector(node.outputs.size(), Facts{input.dtype, std::move(shape)});
}

// libonnx demands scalars, but ONNX's own definition of AffineGrid passes lists of one element.
absl::StatusOr<std::vector<Facts>> InferRange(const Node& node, InputFacts inputs) {
  std::vector<Facts> scalars(inputs.size());
  std::vector<const Facts*> relaxed(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || FixedShape(*inputs[i]) != Shape{1}) continue;
    const Tensor& tensor = inputs[i]->tensor;
    scalars[i] = {inputs[i]->dtype, std::vector<Dim>(), tensor ? tensor.View({}) : Tensor()};
    relaxed[i] = &scalars[i];
  }
  return InferOutputs(node, relaxed);
}

// Takes the ellipsis out of one term of an equation. Returns whether it had one.
absl::StatusOr<bool> TakeEllipsis(std::string& term) {
  const size_t at = term.find("...");
  if (at != std::string::npos) term.erase(at, 3);
  if (std::ranges::all_of(term, absl::ascii_isalpha)) return at != std::string::npos;
  return InvalidArgument("each term of its equation must be letters, with at most one \"...\"");
}

// libonnx indexes the shapes with whatever the equation says.
absl::StatusOr<std::vector<Facts>> InferEinsum(const Node& node, InputFacts inputs) {
  WEFT_RETURN_IF_ERROR(CheckNode(node, inputs));
  WEFT_ASSIGN_OR_RETURN(const std::string equation, node.attributes.Get<std::string>("equation"));
  std::pair<std::string, std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(equation, {{" ", ""}}), absl::MaxSplits("->", 1));
  std::vector<std::string> terms = absl::StrSplit(sides.first, ',');
  if (terms.size() != inputs.size()) {
    return InvalidArgument("its equation has ", terms.size(), " terms for ", inputs.size(),
                           " inputs");
  }
  WEFT_RETURN_IF_ERROR(TakeEllipsis(sides.second).status());
  for (const char label : sides.second) {
    if (absl::StrContains(sides.first, label)) continue;
    return InvalidArgument("its equation's result has the label ", std::string(1, label),
                           ", which no input has");
  }
  bool can_infer = true;
  std::optional<int64_t> covered;  // By each ellipsis. libonnx cannot broadcast their ranks.
  for (size_t i = 0; i < terms.size(); ++i) {
    WEFT_ASSIGN_OR_RETURN(const bool has_ellipsis, TakeEllipsis(terms[i]));
    if (!inputs[i]->shape) continue;
    const int64_t rest = std::ssize(*inputs[i]->shape) - std::ssize(terms[i]);
    if (has_ellipsis ? rest < 0 : rest != 0) {
      return InvalidArgument("input ", i, " has ", inputs[i]->shape->size(),
                             " dimensions, but its term of the equation has ", terms[i].size());
    }
    if (!has_ellipsis) continue;
    can_infer = can_infer && rest == covered.value_or(rest);
    covered = rest;
  }
  if (can_infer) return InferOutputs(node, inputs);
  return std::vector<Facts>(1, Facts{inputs[0]->dtype});
}

absl::StatusOr<std::vector<Facts>> Infer(const Node& node, InputFacts inputs,
                                         const KernelCatalog& kernels) {
  if (IsCollective(node)) return InferCollective(node, inputs);
  if (IsControlFlow(node)) return InferControlFlow(node, inputs, kernels);
  if (IsKnownVendorOp(node)) return InferVendorOutputs(node, inputs);
  if (node.Is("Einsum") && HasSchema(node)) return InferEinsum(node, inputs);
  if (node.Is("Range")) return InferRange(node, inputs);
  return InferOutputs(node, inputs);
}

bool IsSmall(const Facts& facts) {
  const std::optional<Shape> shape = FixedShape(facts);
  return shape && facts.dtype != DType::kUnknown &&
         NumElements(*shape) * SizeOf(facts.dtype) <= Weight::kSmallBytes;
}

}  // namespace

Facts FactsOf(const Value& value) {
  if (!value.weight) return {value.dtype, value.shape};
  const Weight& weight = *value.weight;
  Facts facts{weight.dtype, std::vector<Dim>(weight.shape.begin(), weight.shape.end())};
  if (weight.tensor() != nullptr && IsSmall(facts)) facts.tensor = *weight.tensor();
  return facts;
}

std::optional<Shape> FixedShape(const Facts& facts) {
  if (!facts.shape) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *facts.shape) {
    if (!dim.is_fixed()) return std::nullopt;
    shape.push_back(dim.size);
  }
  // With the widest type, so that callers may multiply by any.
  if (!ByteSize(DType::kInt64, shape).ok()) return std::nullopt;
  return shape;
}

Facts& Inference::operator[](ValueId id) {
  if (id >= std::ssize(facts_)) facts_.resize(id + 1);
  return facts_[id];
}

std::vector<const Facts*> Inference::InputsOf(const Node& node) {
  for (const ValueId id : node.inputs) {
    if (id >= std::ssize(facts_)) facts_.resize(id + 1);
  }
  std::vector<const Facts*> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) inputs.push_back(id == kNoValue ? nullptr : &facts_[id]);
  return inputs;
}

absl::Status Inference::Visit(const Node& node) {
  const std::vector<const Facts*> inputs = InputsOf(node);
  WEFT_ASSIGN_OR_RETURN(std::vector<Facts> outputs, Infer(node, inputs, kernels_));
  if (outputs.size() == 1) FollowElements(node, inputs, outputs[0]);
  if (!outputs.empty() && !outputs[0].tensor) Evaluate(node, inputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] != kNoValue) (*this)[node.outputs[i]] = std::move(outputs[i]);
  }
  return absl::OkStatus();
}

void Inference::Evaluate(const Node& node, InputFacts inputs, std::vector<Facts>& outputs) const {
  const auto known = [](const Facts* input) { return input == nullptr || input->tensor; };
  // A body may never end.
  if (!kernels_.evaluate || IsControlFlow(node) || !std::ranges::all_of(inputs, known) ||
      !std::ranges::all_of(outputs, IsSmall) || !kernels_.is_pure(node)) {
    return;
  }
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Facts* input : inputs) tensors.push_back(input != nullptr ? input->tensor : Tensor());
  // A failure is left for the step that runs the node to report.
  const absl::StatusOr<std::vector<Tensor>> results = kernels_.evaluate(node, tensors);
  if (!results.ok() || results->size() != outputs.size()) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = (*results)[i];
    if (result && result.dtype() == outputs[i].dtype && result.shape() == FixedShape(outputs[i])) {
      outputs[i].tensor = result;
    }
  }
}

}  // namespace weft::onnx_import
