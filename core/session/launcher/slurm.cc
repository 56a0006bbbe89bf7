#include "core/session/launcher/slurm.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace weft::internal {

std::optional<std::string> FirstSlurmNode(std::string_view nodes) {
  std::string name;
  while (!nodes.empty() && nodes[0] != ',') {
    if (nodes[0] == ']') return std::nullopt;
    if (nodes[0] != '[') {
      name += nodes[0];
      nodes.remove_prefix(1);
      continue;
    }
    const size_t close = nodes.find(']');
    if (close == std::string_view::npos) return std::nullopt;
    const std::string_view first = nodes.substr(1, nodes.find_first_of("-,]") - 1);
    if (first.empty() || !std::ranges::all_of(first, absl::ascii_isdigit)) return std::nullopt;
    name += first;
    nodes.remove_prefix(close + 1);
  }
  if (name.empty()) return std::nullopt;
  return name;
}

std::optional<int> TasksOnSlurmNode(std::string_view counts, int node) {
  for (const std::string_view run : absl::StrSplit(counts, ',')) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(run, "(x");
    int tasks = 0;
    int nodes = 1;
    if (!absl::SimpleAtoi(parts.first, &tasks) ||
        (parts.first != run && !absl::SimpleAtoi(absl::StripSuffix(parts.second, ")"), &nodes)) ||
        tasks < 1 || nodes < 1) {
      return std::nullopt;
    }
    if (node < nodes) return tasks;
    node -= nodes;
  }
  return std::nullopt;
}

}  // namespace weft::internal
