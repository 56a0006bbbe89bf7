#include "core/graph/gradients/backward.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/graph/onnx/inference.h"

namespace weft::gradients {

bool SameSize(const Dim& a, const Dim& b) {
  if (a.is_fixed() || b.is_fixed()) return a.size == b.size;
  return !a.name.empty() && a.name == b.name;
}

Backward::Backward(Graph& graph, std::vector<bool> varies)
    : Emitter(graph),
      graph_(graph),
      varies_(std::move(varies)),
      producers_(graph.values.size(), -1),
      forward_nodes_(graph.nodes.size()) {
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const ValueId id : graph.nodes[i].outputs) {
      if (id != kNoValue) producers_[id] = i;
    }
  }
}

void Backward::TurnTo(Node node, std::vector<ValueId> output_gradients) {
  node_ = std::move(node);
  output_gradients_ = std::move(output_gradients);
  dtype_ = TypeOf(std::ranges::max(output_gradients_));
  shared_ = kNoValue;
  refusal_.clear();
  SetScope(absl::StrCat(node_.name, "/gradient"), node_.pipeline_stage);
}

bool Backward::IsForwardShape(const Node& node) const {
  return node.Is("Shape") && shapes_.contains({node.inputs[0], node.pipeline_stage});
}

void Backward::Declare(ValueId gradient, ValueId of) {
  Value& value = graph_.values[gradient];
  value.dtype = TypeOf(of);
  if (Dims dims = DimsOf(of)) value.shape = std::move(dims);
}

ValueId Backward::x(int index) const {
  return index < std::ssize(node_.inputs) ? node_.inputs[index] : kNoValue;
}

ValueId Backward::ListArgument(std::string_view name, int index) {
  const auto* list = node_.attributes.Find<std::vector<int64_t>>(name);
  return list != nullptr ? Ints(Shape(list->begin(), list->end())) : x(index);
}

ValueId Backward::Refuse(std::string why) {
  refusal_ = std::move(why);
  return kNoValue;
}

ValueId Backward::Shared(absl::FunctionRef<ValueId()> make) {
  if (shared_ == kNoValue) shared_ = make();
  return shared_;
}

DType Backward::TypeOf(ValueId id) const {
  const Value& value = graph_.values[id];
  const DType dtype = value.weight ? value.weight->dtype : value.dtype;
  return dtype == DType::kUnknown ? DType::kFloat32 : dtype;
}

Dims Backward::DimsOf(ValueId id) const { return onnx_import::FactsOf(graph_.values[id]).shape; }

int Backward::RankOf(ValueId id) const {
  const Dims dims = DimsOf(id);
  return dims ? static_cast<int>(dims->size()) : -1;
}

std::optional<int64_t> Backward::FixedSize(ValueId id, int64_t axis) const {
  const Dims dims = DimsOf(id);
  if (!dims || axis < -std::ssize(*dims) || axis >= std::ssize(*dims)) return std::nullopt;
  const Dim& dim = (*dims)[axis < 0 ? axis + std::ssize(*dims) : axis];
  return dim.is_fixed() ? std::optional(dim.size) : std::nullopt;
}

std::optional<Shape> Backward::ConstantInts(ValueId id) const {
  // Without folding, exporters leave a constant scalar wrapped in the nodes that make it a list.
  while (id != kNoValue && !graph_.values[id].weight) {
    const Node* node = ProducerOf(id);
    const bool is_view =
        node != nullptr && (node->Is("Unsqueeze") || node->Is("Reshape") || node->Is("Identity") ||
                            (node->Is("Cast") && TypeOf(id) == DType::kInt64));
    id = is_view && !node->inputs.empty() ? node->inputs[0] : kNoValue;
  }
  const Tensor* tensor = id == kNoValue ? nullptr : graph_.values[id].weight->tensor();
  if (tensor == nullptr || tensor->dtype() != DType::kInt64) return std::nullopt;
  const std::span<const int64_t> values = tensor->values<int64_t>();
  return Shape(values.begin(), values.end());
}

std::optional<float> Backward::ConstantFloat(ValueId id) const {
  const std::optional<Weight>& weight = graph_.values[id].weight;
  const Tensor* tensor = weight && !varies_[id] ? weight->tensor() : nullptr;
  if (tensor == nullptr || tensor->dtype() != DType::kFloat32 || tensor->rank() != 0) {
    return std::nullopt;
  }
  return *tensor->data<float>();
}

const Node* Backward::ProducerOf(ValueId id) const {
  if (id < std::ssize(producers_)) {
    return producers_[id] < 0 ? nullptr : &graph_.nodes[producers_[id]];
  }
  // Each new node has one output, and their ids ascend.
  const auto added = std::span(graph_.nodes).subspan(forward_nodes_);
  const auto found =
      std::ranges::lower_bound(added, id, {}, [](const Node& node) { return node.outputs[0]; });
  return found != added.end() && found->outputs[0] == id ? &*found : nullptr;
}

std::optional<Node> Backward::Producer(ValueId id, std::string_view op) const {
  const Node* node = ProducerOf(id);
  if (node == nullptr || !node->Is(op) || node->pipeline_stage != node_.pipeline_stage) {
    return std::nullopt;
  }
  return *node;
}

ValueId Backward::Number(double value) {
  if (dtype_ == DType::kFloat64) return Constant(Tensor::Scalar(value));
  return Cast(Float(static_cast<float>(value)), dtype_);
}

ValueId Backward::Cast(ValueId id, DType to) {
  if (graph_.values[id].dtype == to) return id;
  return Op("Cast", {id}, {{"to", static_cast<int64_t>(to)}});
}

ValueId Backward::ShapeOf(ValueId id) {
  if (const auto fixed = onnx_import::FixedShape({.shape = DimsOf(id)})) return Ints(*fixed);
  const auto [entry, is_new] = shapes_.try_emplace({id, node_.pipeline_stage});
  if (is_new) entry->second = Op("Shape", {id});
  return entry->second;
}

ValueId Backward::SizeOf(ValueId id, int64_t axis) {
  if (const std::optional<int64_t> size = FixedSize(id, axis)) return Ints({*size});
  return Op("Gather", {ShapeOf(id), Ints({axis})});
}

ValueId Backward::FullLike(ValueId id, double value) {
  return Op("Expand", {Number(value), ShapeOf(id)});
}

ValueId Backward::Reshape(ValueId id, ValueId shape) {
  return Op("Reshape", {id, shape}, {{"allowzero", 1}});
}

ValueId Backward::ReshapeLike(ValueId id, ValueId forward) {
  const Dims from = DimsOf(id);
  const Dims to = DimsOf(forward);
  if (!to) return Reshape(id, ShapeOf(forward));
  if (from && std::ranges::equal(*from, *to, SameSize)) return id;
  Shape sizes;
  for (const Dim& dim : *to) sizes.push_back(dim.is_fixed() ? dim.size : -1);
  // One unknown size follows from the others, unless they leave no elements.
  const bool is_implied = std::ranges::count(sizes, -1) == 1 && std::ranges::count(sizes, 0) == 0;
  return Reshape(id, is_implied ? Ints(sizes) : ShapeOf(forward));
}

ValueId Backward::Kernel(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                         Dims dims) {
  for (ValueId& id : inputs) {
    if (dtype_ != DType::kFloat32 && TypeOf(id) == dtype_) id = Cast(id, DType::kFloat32);
  }
  const ValueInfo result = {.dtype = DType::kFloat32, .shape = std::move(dims)};
  return Cast(Internal(op, std::move(inputs), std::move(attributes), result), dtype_);
}

}  // namespace weft::gradients
