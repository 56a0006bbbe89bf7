#include "core/graph/onnx/assembler.h"

#include <algorithm>
#include <climits>
#include <functional>
#include <queue>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/graph/onnx/module_path.h"
#include "core/graph/onnx/schema.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

constexpr int kOldestOpset = 9;

// Nested calls let a small file stand for a graph of any size, so inlining has a budget.
constexpr size_t kMaxCallDepth = 100;
constexpr uint64_t kMaxInlinedBytes = kGiB;
constexpr uint64_t kBytesPerNode = kKiB;

std::string DomainOf(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::string OperatorOf(const Node& node) {
  return node.domain.empty() ? node.op : absl::StrCat(node.domain, ".", node.op);
}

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
  node.opset = imported ? std::clamp(import->second, kOldestOpset, NewestOpset()) : NewestOpset();
  if (!imported) {
    return InvalidArgument("the model names no opset for ONNX's operators; it may be truncated");
  }
  if (node.opset == import->second) return absl::OkStatus();
  return InvalidArgument("the model uses opset ", import->second, ", but only opsets ",
                         kOldestOpset, " to ", NewestOpset(),
                         " are supported; export it again with one of them");
}

// The nodes' indices in a topological order that is as close as can be to the given one. Nodes that
// depend on a cycle come last.
std::vector<size_t> SortNodes(std::span<const onnx::NodeProto* const> nodes) {
  absl::flat_hash_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i]->output()) producers.emplace(name, i);
  }
  producers.erase("");
  std::vector<std::vector<size_t>> consumers(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i]->input()) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      consumers[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t consumer : consumers[order.back()]) {
      if (--waiting[consumer] == 0) ready.push(consumer);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (waiting[i] > 0) order.push_back(i);
  }
  return order;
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
  Node node;
  Report(SetOperator(proto, scope, node));
  if (proto.name().empty()) {
    node.name = node_names_.Invent(absl::StrCat(scope.prefix, node.op, "_", index));
  } else {
    node.name = scope.prefix.empty() ? node_names_.Claim(proto.name())
                                     : node_names_.Invent(scope.prefix + proto.name());
  }
  node.pipeline_stage = ReadPipelineStage(proto);
  if (!node.pipeline_stage) node.pipeline_stage = scope.pipeline_stage;
  node.scope = scope.module_path.empty() ? ModulePathOf(proto) : scope.module_path;

  for (const std::string& name : proto.input()) {
    const auto value = scope.values.find(name);
    if (name.empty()) {
      node.inputs.push_back(kNoValue);
    } else if (value != scope.values.end()) {
      node.inputs.push_back(value->second);
    } else {
      Report(InvalidArgument("nothing produces its input \"", name,
                             "\", or it comes from a cycle of nodes"),
             node.Describe());
      node.inputs.push_back(AddValue({}));
    }
  }
  for (const std::string& name : proto.output()) node.outputs.push_back(Define(name, node, scope));

  // This form of Constant does not pass through an attribute, so that it can stay in its file.
  if (node.Is("Constant") && proto.attribute_size() == 1 && proto.attribute(0).has_t()) {
    AddConstant(node, tensors_.Read(proto.attribute(0).t()));
    return;
  }
  ReadAttributes(proto, scope, node);
  Dispatch(std::move(node), proto.overload());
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
  value.name = scope.prefix.empty() ? name : value_names_.Invent(scope.prefix + name);
  return scope.values[name] = AddValue(std::move(value));
}

void Assembler::ReadAttributes(const onnx::NodeProto& proto, const Scope& scope, Node& node) {
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
    if (!attribute.ref_attr_name().empty()) {
      // A reference to an attribute that the call lacks leaves this one out too.
      for (const auto& [name, value] : scope.arguments) {
        if (name == attribute.ref_attr_name()) node.attributes.Set(attribute.name(), value);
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

// A subgraph cannot run, but its operators belong in the list of what the model lacks.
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
  if (HasSchema(node)) {
    DropTrailingGaps(node.inputs);
    if (!node.Is("Split")) DropTrailingGaps(node.outputs);  // Their number sets Split's parts.
  }
  if (node.domain == kInternalDomain) {
    Report(InvalidArgument("the domain \"", kInternalDomain, "\" is reserved for Tensorweft's use"),
           node.Describe());
  } else if (node.Is("Constant")) {
    AddConstant(node, ConstantWeight(node.attributes));
  } else if (kernels_.has_kernel(node)) {
    AddKernelNode(std::move(node));
  } else if (const auto local = functions_.find({node.domain, node.op, overload});
             local != functions_.end()) {
    Inline(node, *local->second);
  } else if (HasFunctionBody(node)) {
    InlineDefinition(node);
  } else {
    NoteUnsupported(node);
  }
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
    if (!call_stack_.empty() && weight->tensor() != nullptr) inlined_bytes_ += weight->byte_size();
  }
}

void Assembler::AddKernelNode(Node node) {
  if (const absl::Status status = inference_.Visit(node); !status.ok()) {
    std::vector<std::string> types;
    for (const ValueId id : node.inputs) {
      types.push_back(id == kNoValue ? "none" : graph_.values[id].type_string());
    }
    Report(status, absl::StrCat(node.Describe(), " on (", absl::StrJoin(types, ", "), ")"));
    return;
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
}

void Assembler::InlineDefinition(const Node& node) {
  const std::vector<const Facts*> inputs = inference_.InputsOf(node);
  if (const absl::Status status = CheckNode(node, inputs); !status.ok()) {
    Report(status, node.Describe());
    return;
  }
  onnx::FunctionProto body;
  if (!BuildFunctionBody(node, inputs, body)) {
    // Types that an earlier fault left unknown are not this operator's fault.
    const bool untyped = std::ranges::any_of(inputs, [](const Facts* input) {
      return input != nullptr && input->dtype == DType::kUnknown;
    });
    if (!untyped || (error_.ok() && unsupported_.empty())) {
      NoteUnsupported(node, untyped ? "needs the types of its inputs" : "does not cover this use");
    }
    return;
  }
  const Node* const outer = defined_by_onnx_;
  if (outer == nullptr) defined_by_onnx_ = &node;
  Inline(node, body);
  defined_by_onnx_ = outer;
}

void Assembler::Inline(const Node& call, const onnx::FunctionProto& function) {
  const auto refuse = [&](const auto&... parts) {
    Report(InvalidArgument("function \"", function.name(), "\" ", parts...), call.Describe());
  };
  inlined_bytes_ += function.ByteSizeLong() +
                    ((function.node_size() + 1) * (kBytesPerNode + (2 * call.name.size())));
  if (std::ranges::find(call_stack_, &function) != call_stack_.end()) {
    return refuse("is recursive, which ONNX does not allow");
  }
  if (call_stack_.size() >= kMaxCallDepth || inlined_bytes_ > kMaxInlinedBytes) {
    return refuse("cannot be inlined: the model's functions nest too deeply or expand too far");
  }
  if (std::ssize(call.inputs) > function.input_size() ||
      std::ssize(call.outputs) > function.output_size()) {
    refuse("has only ", function.input_size(), " inputs and ", function.output_size(), " outputs");
  }

  Scope scope{.prefix = call.name + "/",
              .opsets = model_opsets_,
              .arguments = call.attributes,
              .pipeline_stage = call.pipeline_stage,
              .module_path = call.scope};
  for (const auto& opset : function.opset_import()) scope.Import(opset);
  for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
    if (scope.arguments.Has(fallback.name())) continue;
    absl::StatusOr<Attribute> value = tensors_.Read(fallback);
    if (value.ok()) {
      scope.arguments.Set(fallback.name(), *std::move(value));
    } else {
      refuse("has a bad default for \"", fallback.name(), "\": ", value.status().message());
    }
  }
  for (int i = 0; i < function.input_size(); ++i) {
    scope.values[function.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : kNoValue;
  }
  const int outputs = std::min(function.output_size(), static_cast<int>(call.outputs.size()));
  for (int i = 0; i < outputs; ++i) {
    if (call.outputs[i] != kNoValue) scope.promised.emplace(function.output(i), call.outputs[i]);
  }

  call_stack_.push_back(&function);
  AddNodes({function.node().data(), static_cast<size_t>(function.node_size())}, scope);
  call_stack_.pop_back();

  for (int i = 0; i < outputs; ++i) {
    if (call.outputs[i] == kNoValue) continue;
    const auto result = scope.values.find(function.output(i));
    if (result == scope.values.end()) {
      refuse("does not produce its output \"", function.output(i), "\"");
    } else if (result->second != call.outputs[i]) {  // It returns an input, or one value twice.
      AddNode({.name = node_names_.Invent(scope.prefix + "Identity"),
               .op = "Identity",
               .opset = NewestOpset(),
               .inputs = {result->second},
               .outputs = {call.outputs[i]},
               .pipeline_stage = call.pipeline_stage});
    }
  }
}

void Assembler::NoteUnsupported(const Node& node, std::string reason) {
  // Blame the operator that the model uses, not a part of its definition.
  const Node& culprit = defined_by_onnx_ != nullptr ? *defined_by_onnx_ : node;
  if (&culprit != &node) reason = absl::StrCat("needs ", OperatorOf(node));
  Unsupported& entry = unsupported_[OperatorOf(culprit)];
  if (entry.count == 0) {
    entry = {.first_node = culprit.name, .reason = std::move(reason), .count = 1};
  } else if (&culprit == &node) {
    ++entry.count;
  }
}

absl::StatusOr<Graph> Assembler::Finish() && {
  if (!unsupported_.empty()) {
    const auto format = [](std::string* out, const auto& item) {
      const auto& [op, use] = item;
      absl::StrAppend(out, op, " (node \"", use.first_node, "\"");
      if (use.count > 1) absl::StrAppend(out, " and ", use.count - 1, " more");
      absl::StrAppend(out, use.reason.empty() ? "" : "; its definition ", use.reason, ")");
    };
    return InvalidArgument("unsupported operator", unsupported_.size() == 1 ? ": " : "s: ",
                           absl::StrJoin(unsupported_, ", ", format));
  }
  WEFT_RETURN_IF_ERROR(error_);
  WEFT_RETURN_IF_ERROR(graph_.Validate());
  return std::move(graph_);
}

}  // namespace weft::onnx_import
