#include "core/graph/onnx/unsupported.h"

#include "absl/strings/str_join.h"
#include "core/base/status.h"

namespace weft::onnx_import {

std::string OperatorOf(const Node& node) {
  return node.domain.empty() ? node.op : absl::StrCat(node.domain, ".", node.op);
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
