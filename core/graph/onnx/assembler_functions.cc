// The part of the Assembler that inlines functions.

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/base/units.h"
#include "core/graph/onnx/assembler.h"
#include "core/graph/onnx/schema.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

// Nested calls let a small file stand for a graph of any size, so inlining has a budget.
constexpr size_t kMaxCallDepth = 100;
constexpr uint64_t kMaxInlinedBytes = kGiB;

// ONNX 1.22 swapped two modes of Attention within its opsets, so a file cannot say which it means.
bool IsAmbiguous(const Node& node) {
  const int64_t mode = node.attributes.Get<int64_t>("qk_matmul_output_mode", 0).value_or(0);
  return node.Is("Attention") && node.outputs.size() > 3 && (mode == 1 || mode == 2);
}

}  // namespace

void Assembler::Charge(const Weight& weight) {
  if (!call_stack_.empty() && weight.tensor() != nullptr) inlined_bytes_ += weight.byte_size();
}

void Assembler::InlineDefinition(const Node& node) {
  const std::vector<const Facts*> inputs = inference_.InputsOf(node);
  if (const absl::Status status = CheckNode(node, inputs); !status.ok()) {
    Report(status, node.Describe());
    return;
  }
  if (IsAmbiguous(node)) {
    return NoteUnsupported(node, "ONNX's releases disagree on qk_matmul_output_mode 1 and 2");
  }
  onnx::FunctionProto body;
  if (!BuildFunctionBody(node, inputs, body)) {
    // Types that an earlier fault left unknown are not this operator's fault.
    const bool untyped = std::ranges::any_of(inputs, [](const Facts* input) {
      return input != nullptr && input->dtype == DType::kUnknown;
    });
    if (!untyped || (error_.ok() && unsupported_.empty())) {
      NoteUnsupported(node, untyped ? "its definition needs the types of its inputs"
                                    : "its definition does not cover this use");
    }
    return;
  }
  const Node* const outer = defined_by_onnx_;
  if (outer == nullptr) defined_by_onnx_ = &node;
  Inline(node, body);
  defined_by_onnx_ = outer;
}

uint64_t Assembler::CountInlined(std::span<const onnx::NodeProto* const> nodes, const Scope& scope,
                                 size_t depth) {
  uint64_t count = nodes.size();
  for (const onnx::NodeProto* proto : nodes) {
    for (const onnx::AttributeProto& attribute : proto->attribute()) {
      const auto& body = attribute.g().node();
      count += CountInlined({body.data(), static_cast<size_t>(body.size())}, scope, depth);
    }
    Node node{.op = proto->op_type(), .domain = DomainOf(proto->domain())};
    const auto function = functions_.find({node.domain, node.op, proto->overload()});
    if (function == functions_.end()) continue;
    const auto import = scope.opsets.find(node.domain);
    node.opset = import != scope.opsets.end() ? import->second : 1;
    if (!kernels_.has_kernel(node)) count += CountInlined(*function->second, depth + 1);
  }
  return std::min(count, kMaxInlinedBytes);
}

uint64_t Assembler::CountInlined(const onnx::FunctionProto& function, size_t depth) {
  if (depth >= kMaxCallDepth) return 0;  // Inline refuses that, and recursion too.
  const auto [entry, is_new] = inlined_nodes_.try_emplace(&function, 0);
  if (!is_new) return entry->second;
  Scope scope{.opsets = model_opsets_};
  for (const auto& opset : function.opset_import()) scope.Import(opset);
  if (!SpendOnCopy(scope)) return 0;
  const auto& nodes = function.node();
  return entry->second =
             CountInlined({nodes.data(), static_cast<size_t>(nodes.size())}, scope, depth);
}

// Counts first, so that a call that cannot fit the budget is refused before it has used it up.
void Assembler::InlineLocal(const Node& call, const onnx::FunctionProto& function) {
  const uint64_t bytes = CountInlined(function, call_stack_.size()) * kBytesPerNode;
  if (inlined_bytes_ + bytes > kMaxInlinedBytes) inlined_bytes_ = kMaxInlinedBytes + 1;
  Inline(call, function);
}

void Assembler::Inline(const Node& call, const onnx::FunctionProto& function) {
  const auto refuse = [&](const auto&... parts) {
    Report(InvalidArgument("function \"", function.name(), "\" ", parts...), call.Describe());
  };
  if (tensors_.budget().is_exhausted()) return;
  if (inlined_bytes_ <= kMaxInlinedBytes) {
    inlined_bytes_ += function.ByteSizeLong() +
                      ((function.node_size() + 1) * (kBytesPerNode + (2 * call.name.size())));
  }
  if (std::ranges::find(call_stack_, &function) != call_stack_.end()) {
    return refuse("is recursive, which ONNX does not allow");
  }
  if (call_stack_.size() >= kMaxCallDepth) {
    return refuse("cannot be inlined: calls nest too deeply; the limit is ", kMaxCallDepth);
  }
  if (inlined_bytes_ > kMaxInlinedBytes) {
    return refuse("cannot be inlined: the model's functions expand to more than ",
                  FormatBytes(kMaxInlinedBytes), ", or ", kMaxInlinedBytes / kBytesPerNode,
                  " nodes, which is the limit");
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
  if (!SpendOnCopy(scope)) return;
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
      AddIdentity(result->second, call.outputs[i], call);
    }
  }
}

}  // namespace weft::onnx_import
