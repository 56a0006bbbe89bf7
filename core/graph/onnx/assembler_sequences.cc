// The part of the Assembler that reads the one use of sequences that PyTorch's exporter makes for
// plain tensors: SplitToSequence, then a SequenceAt for each part. No sequence is ever made.

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "core/base/status.h"
#include "core/graph/onnx/assembler.h"
#include "onnx/defs/parser.h"

namespace weft::onnx_import {
namespace {

// Each takes the tensor, the position and the split. A Gather refuses a position out of range.
constexpr std::string_view kSqueezedPart = "y = Gather<axis: int = @axis>(x, position)";
constexpr std::string_view kUnitPart = R"(
    list = Constant<value_ints = [1]>()
    positions = Reshape(position, list)
    y = Gather<axis: int = @axis>(x, positions))";
// These two find where every part starts and ends, for kSliceOfPart.
constexpr std::string_view kBoundsOfEqualParts = R"(
    zero = Constant<value_int = 0>()
    step = Cast<to = 7>(split)
    shape = Shape(x)
    axis = Constant<value_int: int = @axis>()
    size = Gather(shape, axis)
    starts = Range(zero, size, step)
    ends = Add(starts, step))";
constexpr std::string_view kBoundsOfListedParts = R"(
    zero = Constant<value_int = 0>()
    axis = Constant<value_int: int = @axis>()
    sizes = Cast<to = 7>(split)
    ends = CumSum(sizes, zero)
    starts = Sub(ends, sizes))";
constexpr std::string_view kSliceOfPart = R"(
    list = Constant<value_ints = [1]>()
    positions = Reshape(position, list)
    axes = Reshape(axis, list)
    start = Gather(starts, positions)
    end = Gather(ends, positions)
    y = Slice(x, start, end, axes))";

onnx::FunctionProto ParsePart(std::string_view first, std::string_view second = "") {
  const std::string text = absl::StrCat(
      R"(<domain: "", opset_import: ["": 21]> SequenceAt <axis: int = 0> (x, position, split) => (y) {)",
      first, second, "}");
  onnx::FunctionProto function;
  const auto parsed = onnx::OnnxParser::Parse(function, text.c_str());
  CHECK(parsed.IsOK()) << parsed.ErrorMessage();
  return function;
}

struct PartFunctions {
  onnx::FunctionProto squeezed = ParsePart(kSqueezedPart);
  onnx::FunctionProto unit = ParsePart(kUnitPart);
  onnx::FunctionProto equal = ParsePart(kBoundsOfEqualParts, kSliceOfPart);
  onnx::FunctionProto listed = ParsePart(kBoundsOfListedParts, kSliceOfPart);
};

}  // namespace

bool Assembler::LowerSequenceOp(const Node& node) {
  const bool is_whole = !node.inputs.empty() && node.inputs.size() <= 2 &&
                        node.inputs[0] != kNoValue && node.outputs.size() == 1 &&
                        node.outputs[0] != kNoValue;
  if (!is_whole) return false;
  if (node.Is("SplitToSequence")) {
    splits_.emplace(node.outputs[0], node);
    return true;
  }
  const auto found = splits_.find(node.inputs[0]);
  if (!node.Is("SequenceAt") || node.inputs.size() != 2 || found == splits_.end()) return false;

  static const absl::NoDestructor<PartFunctions> parts;
  const Node& split = found->second;
  Node call = node;
  call.inputs[0] = split.inputs[0];
  call.attributes = split.attributes;
  if (split.inputs.size() == 1) {
    const bool keeps_axis = split.attributes.Get<int64_t>("keepdims", 1).value_or(1) != 0;
    Inline(call, keeps_axis ? parts->unit : parts->squeezed);
    return true;
  }
  call.inputs.push_back(split.inputs[1]);
  const std::optional<std::vector<Dim>>& shape = inference_[split.inputs[1]].shape;
  if (shape) {
    Inline(call, shape->empty() ? parts->equal : parts->listed);
  } else {
    NoteUnsupported(split, "it is not known whether its split is one size or a list");
  }
  return true;
}

void Assembler::RefuseEscapedSequences() {
  const auto check = [&](ValueId id) {
    const auto split = splits_.find(id);
    if (split != splits_.end()) NoteUnsupported(split->second, "only SequenceAt may read it");
  };
  for (const Node& node : graph_.nodes) std::ranges::for_each(node.inputs, check);
  std::ranges::for_each(graph_.outputs, check);
}

}  // namespace weft::onnx_import
