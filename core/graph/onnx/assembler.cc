#include "core/graph/onnx/assembler.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/graph/dropout.h"
#include "core/graph/onnx/module_path.h"
#include "core/graph/onnx/node_order.h"
#include "core/graph/onnx/old_opsets.h"
#include "core/graph/onnx/schema.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

// Sets a node's operator. An opset that is out of range is clamped, so that the complaint is about
// it and not about every operator.
absl::Status SetOperator(const onnx::NodeProto& proto, const Scope& scope, Node& node) {
  node.op = proto.op_type();
  node.domain = DomainOf(proto.domain());
  const auto import = scope.opsets.find(node.domain);
  const bool imported = import != scope.opsets.end();
  if (!node.domain.empty()) {
    node.opset = imported ? import->second : 1;
    return absl::OkStatus();
  }
  node.opset = imported ? std::clamp(import->second, 1, NewestOpset()) : NewestOpset();
  if (!imported) {
    return InvalidArgument("the model names no opset for ONNX's operators; it may be truncated");
  }
  if (node.opset == import->second) return absl::OkStatus();
  return InvalidArgument("the model uses opset ", import->second, ", but only opsets 1 to ",
                         NewestOpset(), " are supported; export it again with one of them");
}

absl::StatusOr<Weight> ConstantWeight(const Attributes& attributes) {
  if (std::distance(attributes.begin(), attributes.end()) != 1) {
    return InvalidArgument("it must have exactly one attribute, which holds its value");
  }
  const Attribute& value = attributes.begin()->second;
  if (const auto* tensor = std::get_if<Tensor>(&value)) return Weight::Of(*tensor);
  if (const auto* number = std::get_if<int64_t>(&value)) return Weight::Of(Tensor::Scalar(*number));
  if (const auto* number = std::get_if<float>(&value)) return Weight::Of(Tensor::Scalar(*number));
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
    return Weight::Of(Tensor::Of<int64_t>({std::ssize(*list)}, *list));
  }
  if (const auto* list = std::get_if<std::vector<float>>(&value)) {
    return Weight::Of(Tensor::Of<float>({std::ssize(*list)}, *list));
  }
  return SupportedDType(onnx::TensorProto::STRING).status();
}

void DropTrailingGaps(std::vector<ValueId>& ids) {
  while (!ids.empty() && ids.back() == kNoValue) ids.pop_back();
}

bool IsConstantZero(const Facts* input) {
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  return input != nullptr && input->tensor && input->tensor.size() == 1 &&
         std::ranges::all_of(input->tensor.bytes(), is_zero);
}

// Given a Dropout's data, ratio and training_mode.
bool DropsNothing(InputFacts inputs) {
  return inputs[2]->dtype == DType::kBool &&
         (IsConstantZero(inputs[1]) || IsConstantZero(inputs[2]));
}

}  // namespace

std::string UniqueNames::Claim(const std::string& name) {
  return std::exchange(names_[name].taken, true) ? Invent(name) : name;
}

std::string UniqueNames::Invent(const std::string& stem) {
  std::string name = stem;
  while (!names_.try_emplace(name, Use{.taken = true}).second) {
    name = absl::StrCat(stem, "_", ++names_[stem].last_suffix);
  }
  return name;
}

void Scope::Import(const onnx::OperatorSetIdProto& opset) {
  opsets[DomainOf(opset.domain())] =
      static_cast<int>(std::clamp<int64_t>(opset.version(), 0, INT_MAX));
}

std::optional<ValueId> Scope::Find(std::string_view name) const {
  if (const auto value = values.find(name); value != values.end()) return value->second;
  return outer != nullptr ? outer->Find(name) : std::nullopt;
}

Scope Scope::Inside(const Node& node) const {
  return {.prefix = prefix,
          .opsets = opsets,
          .arguments = arguments,
          .pipeline_stage = node.pipeline_stage,
          .module_path = module_path,
          .outer = this};
}

void Assembler::Report(const absl::Status& status, std::string_view context) {
  if (error_.ok()) error_ = context.empty() ? status : Annotate(status, context);
}

void Assembler::DefineFunction(const onnx::FunctionProto& function) {
  const FunctionKey key(DomainOf(function.domain()), function.name(), function.overload());
  if (!functions_.emplace(key, &function).second) {
    Report(InvalidArgument("function \"", function.name(), "\" is defined twice"));
  }
}

ValueId Assembler::AddValue(Value value) {
  const ValueId id = graph_.AddValue(std::move(value));
  Value& added = graph_.values[id];
  const Facts& facts = inference_[id] = FactsOf(added);
  added.dtype = facts.dtype;
  added.shape = facts.shape;
  return id;
}

void Assembler::AddNode(Node node) { Dispatch(std::move(node), /*overload=*/""); }

void Assembler::AddNodes(const onnx::GraphProto& graph, Scope& scope) {
  model_opsets_ = scope.opsets;
  AddNodes({graph.node().data(), static_cast<size_t>(graph.node_size())}, scope);
}

void Assembler::AddNodes(std::span<const onnx::NodeProto* const> nodes, Scope& scope) {
  for (const size_t index : SortNodes(nodes)) AddProto(*nodes[index], index, scope);
}

void Assembler::AddProto(const onnx::NodeProto& proto, size_t index, Scope& scope) {
  if (!Spend(proto.output_size() + 1, scope.prefix.size() + scope.module_path.size())) return;
  Node node;
  Report(SetOperator(proto, scope, node));
  if (proto.name().empty()) {
    node.name = node_names_.Invent(absl::StrCat(scope.prefix, node.op, "_", index));
  } else {
    node.name = scope.is_outermost() ? node_names_.Claim(proto.name())
                                     : node_names_.Invent(scope.prefix + proto.name());
  }
  node.pipeline_stage = ReadPipelineStage(proto);
  if (!node.pipeline_stage) node.pipeline_stage = scope.pipeline_stage;
  node.scope = scope.module_path.empty() ? ModulePathOf(proto) : scope.module_path;

  for (const std::string& name : proto.input()) {
    if (name.empty()) {
      node.inputs.push_back(kNoValue);
    } else if (const std::optional<ValueId> value = scope.Find(name)) {
      node.inputs.push_back(*value);
    } else {
      Report(InvalidArgument("nothing produces its input \"", name,
                             "\", or it comes from a cycle of nodes"),
             node.Describe());
      node.inputs.push_back(AddValue({}));
    }
  }
  for (const std::string& name : proto.output()) node.outputs.push_back(Define(name, node, scope));

  if (!SpendOnShapes(node)) return;

  // This form of Constant does not pass through an attribute, so that it can stay in its file.
  if (node.Is("Constant") && proto.attribute_size() == 1 && proto.attribute(0).has_t()) {
    AddConstant(node, tensors_.Read(proto.attribute(0).t()));
    return;
  }
  const bool has_bodies = IsControlFlow(node) && kernels_.has_kernel(node);
  ReadAttributes(proto, scope, /*skip_bodies=*/has_bodies, node);
  if (node.domain.empty() && !Upgrade(node)) return;
  if (!has_bodies) return Dispatch(std::move(node), proto.overload());
  const std::string description = node.Describe();
  Report(AddControlFlow(proto, scope, std::move(node)), description);
}

bool Assembler::Upgrade(Node& node) {
  // ONNX Runtime's optimiser wrote this into models before ONNX had it.
  if (node.Is("LayerNormalization")) node.opset = std::max(node.opset, 17);
  if (node.opset >= kOldestKernelOpset) return true;
  absl::StatusOr<Tensor> input = UpgradeOldNode(node);
  if (!input.ok()) {
    NoteUnsupported(node, std::string(input.status().message()));
    return false;
  }
  if (*input) {
    node.inputs.push_back(
        AddValue({{value_names_.Invent(node.name + "/attribute")}, Weight::Of(*std::move(input))}));
  }
  return true;
}

ValueId Assembler::Define(const std::string& name, const Node& producer, Scope& scope) {
  if (name.empty()) return kNoValue;
  if (scope.values.contains(name)) {
    Report(InvalidArgument("its output \"", name, "\" already has a source"), producer.Describe());
  }
  if (const auto promise = scope.promised.extract(name)) {
    return scope.values[name] = promise.mapped();
  }
  Value value;
  value.name = scope.is_outermost() ? name : value_names_.Invent(scope.prefix + name);
  return scope.values[name] = AddValue(std::move(value));
}

void Assembler::ReadAttributes(const onnx::NodeProto& proto, const Scope& scope, bool skip_bodies,
                               Node& node) {
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
    if (skip_bodies && attribute.has_g()) continue;
    if (!attribute.ref_attr_name().empty()) {
      // A reference to an attribute that the call lacks leaves this one out too.
      for (const auto& [name, value] : scope.arguments) {
        if (name == attribute.ref_attr_name() && SpendOnCopy(value)) {
          node.attributes.Set(attribute.name(), value);
        }
      }
      continue;
    }
    if (attribute.has_g()) SurveySubgraph(attribute.g(), scope, node.name);
    absl::StatusOr<Attribute> value = tensors_.Read(attribute);
    if (value.ok()) {
      node.attributes.Set(attribute.name(), *std::move(value));
    } else {
      Report(value.status(),
             absl::StrCat(node.Describe(), ": attribute \"", attribute.name(), "\""));
    }
  }
}

std::optional<int> Assembler::ReadPipelineStage(const onnx::NodeProto& proto) {
  for (const auto& configuration : proto.device_configurations()) {
    if (!configuration.has_pipeline_stage()) continue;
    if (!configuration_) configuration_ = configuration.configuration_id();
    if (configuration.configuration_id() == *configuration_) return configuration.pipeline_stage();
  }
  return std::nullopt;
}

// This subgraph cannot run, but its operators belong in the list of what the model lacks.
void Assembler::SurveySubgraph(const onnx::GraphProto& graph, const Scope& scope,
                               const std::string& parent) {
  for (const onnx::NodeProto& proto : graph.node()) {
    Node node;
    Report(SetOperator(proto, scope, node));
    node.name = proto.name().empty() ? absl::StrCat(parent, "/", node.op) : proto.name();
    if (!node.Is("Constant") && !kernels_.has_kernel(node) && !HasFunctionBody(node) &&
        !functions_.contains({node.domain, node.op, proto.overload()})) {
      NoteUnsupported(node);
    }
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      if (attribute.has_g()) SurveySubgraph(attribute.g(), scope, node.name);
    }
  }
}

void Assembler::Dispatch(Node node, const std::string& overload) {
  if (HasSchema(node) && !IsControlFlow(node)) {
    DropTrailingGaps(node.inputs);
    if (!node.Is("Split")) DropTrailingGaps(node.outputs);  // Their number sets Split's parts.
  }
  if (IsRandomDropout(node) && DropsNothing(inference_.InputsOf(node))) {
    Node off = node;
    TurnOffDropout(off);
    if (kernels_.is_pure(off)) node = std::move(off);  // A user's own kernel keeps its inputs.
  }
  if (node.domain == kInternalDomain) {
    Report(InvalidArgument("the domain \"", kInternalDomain, "\" is reserved for Tensorweft's use"),
           node.Describe());
  } else if (node.Is("Constant")) {
    AddConstant(node, ConstantWeight(node.attributes));
  } else if (kernels_.has_kernel(node)) {
    const absl::Status typed = CheckTypes(node);
    if (!typed.ok() && HasFunctionBody(node)) return InlineDefinition(node);
    if (!typed.ok()) NoteUnsupported(node, std::string(typed.message()));
    AddKernelNode(std::move(node));  // Even so, for the types of the nodes after it.
  } else if (const auto local = functions_.find({node.domain, node.op, overload});
             local != functions_.end()) {
    InlineLocal(node, *local->second);
  } else if (HasFunctionBody(node)) {
    InlineDefinition(node);
  } else if (!LowerSequenceOp(node)) {
    NoteUnsupported(node);
  }
}

absl::Status Assembler::CheckTypes(const Node& node) {
  if (!check_types_) return absl::OkStatus();
  const std::vector<const Facts*> inputs = inference_.InputsOf(node);
  std::vector<DType> dtypes;
  for (const Facts* input : inputs) dtypes.push_back(input ? input->dtype : DType::kUnknown);
  absl::Status status = check_types_(node, dtypes);
  // A type that ONNX itself forbids is the model's fault, and is reported as such.
  return status.ok() || CheckNode(node, inputs).ok() ? status : absl::OkStatus();
}

void Assembler::AddConstant(const Node& node, const absl::StatusOr<Weight>& weight) {
  if (!weight.ok()) {
    Report(weight.status(), node.Describe());
  } else if (!node.inputs.empty() || node.outputs.size() != 1 || node.outputs[0] == kNoValue) {
    Report(InvalidArgument("it must have no input and one output"), node.Describe());
  } else {
    Value& value = graph_.values[node.outputs[0]];
    value.weight = *weight;
    const Facts& facts = inference_[node.outputs[0]] = FactsOf(value);
    value.dtype = facts.dtype;
    value.shape = facts.shape;
    Charge(*weight);
  }
}

bool Assembler::AddKernelNode(Node node) {
  if (const absl::Status status = inference_.Visit(node); !status.ok()) {
    if (IsControlFlow(node)) {  // Its captures may run to hundreds.
      Report(status, node.Describe());
      return false;
    }
    std::vector<std::string> types;
    for (const ValueId id : node.inputs) {
      types.push_back(id == kNoValue ? "none" : graph_.values[id].type_string());
    }
    Report(status, absl::StrCat(node.Describe(), " on (", absl::StrJoin(types, ", "), ")"));
    return false;
  }
  for (const ValueId id : node.outputs) {
    if (id == kNoValue) continue;
    Value& value = graph_.values[id];
    Facts& facts = inference_[id];
    if (facts.dtype == DType::kUnknown) facts.dtype = value.dtype;
    value.dtype = facts.dtype;
    value.shape = facts.shape;
  }
  graph_.nodes.push_back(std::move(node));
  return true;
}

void Assembler::AddIdentity(ValueId input, ValueId output, const Node& origin) {
  AddNode({.name = node_names_.Invent(origin.name + "/Identity"),
           .op = "Identity",
           .opset = NewestOpset(),
           .inputs = {input},
           .outputs = {output},
           .pipeline_stage = origin.pipeline_stage});
}

void Assembler::NoteUnsupported(const Node& node, std::string reason) {
  if (defined_by_onnx_ == nullptr) return unsupported_.Add(node, std::move(reason));
  // Blame the operator that the model uses, not a part of its definition.
  unsupported_.Add(*defined_by_onnx_, absl::StrCat("its definition needs ", OperatorOf(node),
                                                   reason.empty() ? "" : ": ", reason));
}

absl::StatusOr<Graph> Assembler::Finish() && {
  RefuseEscapedSequences();
  WEFT_RETURN_IF_ERROR(unsupported_.ToStatus());
  WEFT_RETURN_IF_ERROR(error_);
  WEFT_RETURN_IF_ERROR(graph_.Validate());
  WEFT_RETURN_IF_ERROR(CheckSize());
  return std::move(graph_);
}

}  // namespace weft::onnx_import
