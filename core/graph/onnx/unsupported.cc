#include "core/graph/onnx/unsupported.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/base/status.h"

namespace weft::onnx_import {

std::string OperatorOf(const Node& node) {
  return node.domain.empty() ? node.op : absl::StrCat(node.domain, ".", node.op);
}

std::string_view WhyFormIsRefused(const Node& node, InputFacts inputs) {
  const auto input = [&](size_t i) { return i < inputs.size() ? inputs[i] : nullptr; };
  if (node.Is("Attention") && node.outputs.size() > 3) {
    // ONNX 1.22 swapped them within its opsets, so a file cannot say which it means.
    const int64_t mode = node.attributes.Get<int64_t>("qk_matmul_output_mode", 0).value_or(0);
    if (mode == 1 || mode == 2) return "ONNX's releases disagree on qk_matmul_output_mode 1 and 2";
  }
  if (node.Is("QLinearMatMul") && input(7) != nullptr && input(7)->dtype == DType::kInt8) {
    return "ONNX's specification and its tests disagree on how an int8 output overflows; quantise "
           "activations to uint8, or use the QDQ format";
  }
  if (node.Is("Dropout") && input(2) != nullptr && !input(2)->tensor) {
    const bool drops_nothing = input(1) != nullptr && input(1)->tensor &&
                               std::ranges::all_of(input(1)->tensor.bytes(),
                                                   [](std::byte b) { return b == std::byte{0}; });
    if (!drops_nothing)
      return "its training_mode must be a constant; export the model for inference";
  }
  return "";
}

void UnsupportedList::Add(const Node& node, std::string reason) {
  has_vendor_op_ |= reason.empty() && !node.domain.empty() && !node.domain.starts_with("ai.onnx");
  Nodes& nodes = entries_[{OperatorOf(node), std::move(reason)}];
  if (nodes.count == 0) nodes.first = node.name;
  // A node comes once for each part of its definition that is missing.
  if (std::exchange(nodes.last, node.name) != node.name || nodes.count == 0) ++nodes.count;
}

absl::Status UnsupportedList::ToStatus() const {
  if (empty()) return absl::OkStatus();
  const auto format = [](std::string* out, const auto& entry) {
    const auto& [op, reason] = entry.first;
    const Nodes& nodes = entry.second;
    absl::StrAppend(out, op, " (node \"", nodes.first, "\"");
    if (nodes.count > 1) absl::StrAppend(out, " and ", nodes.count - 1, " more");
    absl::StrAppend(out, reason.empty() ? "" : "; ", reason, ")");
  };
  return InvalidArgument(
      "unsupported operator",
      entries_.size() == 1 ? ": " : "s: ", absl::StrJoin(entries_, ", ", format),
      has_vendor_op_ ? "; if an optimiser added a vendor's operators, use the unoptimised export"
                     : "");
}

}  // namespace weft::onnx_import
