// The part of the Assembler that reads If, Loop and Scan.
//
// A body's nodes are added to the one graph like any others, so that they see what is known of the
// values outside, and are then lifted out of it.

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/graph/collective_ops.h"
#include "core/graph/onnx/assembler.h"
#include "core/graph/onnx/body_inference.h"
#include "core/graph/onnx/node_order.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

const onnx::GraphProto* FindBody(const onnx::NodeProto& proto, std::string_view name) {
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
    if (attribute.name() == name && attribute.has_g()) return &attribute.g();
  }
  return nullptr;
}

DType DeclaredDType(const onnx::ValueInfoProto& info) {
  return DTypeFromNumber(info.type().tensor_type().elem_type()).value_or(DType::kUnknown);
}

// A stack of no slices. A size that only a slice could have told is 0, as in ONNX Runtime.
absl::StatusOr<Tensor> EmptyStack(const Value& output, const onnx::ValueInfoProto& slice,
                                  ControlFlow::Traversal traversal) {
  Shape shape;
  if (output.shape) {
    for (const Dim& dim : *output.shape) shape.push_back(std::max<int64_t>(dim.size, 0));
    WEFT_ASSIGN_OR_RETURN(const int axis, traversal.AxisIn(std::ssize(shape)));
    shape[axis] = 0;
  } else {
    for (const auto& dim : slice.type().tensor_type().shape().dim()) {
      shape.push_back(std::max<int64_t>(dim.dim_value(), 0));
    }
    shape.insert(shape.begin() + traversal.AxisIn(std::ssize(shape) + 1).value_or(0), 0);
  }
  return Tensor::Allocate(output.dtype, std::move(shape));
}

}  // namespace

absl::Status Assembler::AddControlFlow(const onnx::NodeProto& proto, const Scope& scope,
                                       Node node) {
  if (body_depth_ >= kMaxBodyDepth) {
    return InvalidArgument("bodies may nest at most ", kMaxBodyDepth, " deep");
  }
  if (node.Is("Loop") && node.inputs.size() < 2) node.inputs.resize(2, kNoValue);
  for (ValueId& id : node.outputs) {
    if (id == kNoValue) id = AddValue({{value_names_.Invent(node.name + "/unused")}});
  }
  node.attributes.Set(std::string(kCapturesAttribute), int64_t{0});
  WEFT_ASSIGN_OR_RETURN(const ControlFlow flow, ControlFlow::Read(node));
  const std::vector<std::string> names = BodyNamesOf(node);
  for (const std::string& name : names) {
    if (FindBody(proto, name) != nullptr) continue;
    return InvalidArgument("the required attribute \"", name, "\" is missing");
  }
  if (node.Is("If")) {
    // The other branch is often invalid for the shapes that decide against it.
    if (const std::optional<bool> condition = KnownCondition(inference_[node.inputs[0]])) {
      return InlineBranch(*FindBody(proto, names[*condition ? 0 : 1]), scope, node);
    }
  }

  WEFT_ASSIGN_OR_RETURN(const std::vector<Facts> parameters,
                        InferParameters(flow, inference_.InputsOf(node)));
  const auto first_own = static_cast<ValueId>(graph_.values.size());
  std::map<std::string, DraftBody> drafts;
  for (const std::string& name : names) {
    WEFT_ASSIGN_OR_RETURN(drafts[name], ReadBody(*FindBody(proto, name), parameters, scope, node));
  }
  AttachBodies(std::move(drafts), first_own, graph_, node);
  if (!AddKernelNode(std::move(node))) return absl::OkStatus();

  Node& added = graph_.nodes.back();
  const auto& results = FindBody(proto, names[0])->output();
  const int stacked = static_cast<int>(flow.stacked.size());
  for (int i = 0; i < stacked; ++i) {
    absl::StatusOr<Tensor> empty =
        EmptyStack(graph_.values[added.outputs[flow.carried + i]],
                   results[results.size() - stacked + i], flow.stacked[i]);
    // Otherwise its type is unknown, which matters only to a step with no iteration.
    if (empty.ok()) added.attributes.Set(EmptyStackAttribute(i), *std::move(empty));
  }
  return absl::OkStatus();
}

absl::Status Assembler::InlineBranch(const onnx::GraphProto& branch, const Scope& outer,
                                     const Node& node) {
  if (branch.input_size() != 0 || branch.output_size() != std::ssize(node.outputs)) {
    return InvalidArgument("its branch has ", branch.input_size(), " inputs and ",
                           branch.output_size(), " outputs, but must have 0 and ",
                           node.outputs.size());
  }
  Scope scope = outer.Inside(node);
  WEFT_ASSIGN_OR_RETURN(const std::vector<ValueId> results, AddBodyNodes(branch, scope));
  for (size_t i = 0; i < results.size(); ++i) AddIdentity(results[i], node.outputs[i], node);
  return absl::OkStatus();
}

absl::StatusOr<DraftBody> Assembler::ReadBody(const onnx::GraphProto& body,
                                              std::span<const Facts> parameters, const Scope& outer,
                                              const Node& node) {
  if (body.input_size() != std::ssize(parameters)) {
    return InvalidArgument("its body has ", body.input_size(), " inputs, but must have ",
                           parameters.size());
  }
  Scope scope = outer.Inside(node);
  DraftBody draft;
  for (int i = 0; i < body.input_size(); ++i) {
    const onnx::ValueInfoProto& input = body.input(i);
    Value value{{value_names_.Invent(scope.prefix + input.name()), parameters[i].dtype,
                 parameters[i].shape}};
    if (value.dtype == DType::kUnknown) value.dtype = DeclaredDType(input);
    if (node.Is("Loop") && i < 2) {
      value.shape.emplace(input.type().tensor_type().shape().dim_size() == 1 ? 1 : 0, Dim(1));
    }
    draft.inputs.push_back(AddValue(std::move(value)));
    if (!scope.values.emplace(input.name(), draft.inputs.back()).second) {
      return InvalidArgument("its body has two inputs called \"", input.name(), "\"");
    }
  }

  std::vector<Node> outer_nodes = std::exchange(graph_.nodes, {});
  absl::StatusOr<std::vector<ValueId>> results = AddBodyNodes(body, scope);
  draft.nodes = std::exchange(graph_.nodes, std::move(outer_nodes));
  WEFT_ASSIGN_OR_RETURN(draft.outputs, std::move(results));
  for (const Node& inner : draft.nodes) {
    if (!IsCollective(inner)) continue;
    return InvalidArgument(inner.Describe(), " is a collective, which cannot be in a body");
  }
  return draft;
}

absl::StatusOr<std::vector<ValueId>> Assembler::AddBodyNodes(const onnx::GraphProto& body,
                                                             Scope& scope) {
  SpendOnCopy(scope);  // If it is refused, so is each node.
  const absl::flat_hash_set<std::string_view> used = NamesReadIn(body);
  const auto add_weight = [&](const std::string& name, const auto& proto) {
    if (!used.contains(name) || scope.values.contains(name)) return;
    Value value{{value_names_.Invent(scope.prefix + name)}};
    absl::StatusOr<Weight> weight = tensors_.Read(proto);
    Report(weight.status(), absl::StrCat("weight \"", name, "\""));
    if (weight.ok()) value.weight = *std::move(weight);
    if (value.weight) Charge(*value.weight);
    scope.values[name] = AddValue(std::move(value));
  };
  for (const auto& tensor : body.initializer()) add_weight(tensor.name(), tensor);
  for (const auto& sparse : body.sparse_initializer()) add_weight(sparse.values().name(), sparse);
  if (!call_stack_.empty()) inlined_bytes_ += body.node_size() * kBytesPerNode;

  ++body_depth_;
  AddNodes({body.node().data(), static_cast<size_t>(body.node_size())}, scope);
  --body_depth_;

  std::vector<ValueId> results;
  for (const onnx::ValueInfoProto& output : body.output()) {
    const ValueId id = scope.Find(output.name()).value_or(kNoValue);
    if (id == kNoValue) {
      return InvalidArgument("nothing produces its body's output \"", output.name(), "\"");
    }
    // Only the file can tell what type a user's own kernel returns.
    DType& dtype = graph_.values[id].dtype;
    if (dtype == DType::kUnknown) inference_[id].dtype = dtype = DeclaredDType(output);
    results.push_back(id);
  }
  return results;
}

}  // namespace weft::onnx_import
