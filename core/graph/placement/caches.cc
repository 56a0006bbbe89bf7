#include "core/graph/placement/caches.h"

#include <ranges>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/graph/placement/listing.h"

namespace weft::placement {
namespace {

using ValuesByName = std::map<std::string_view, ValueId>;

// How an input's name starts, and how that of the output that replaces it does.
constexpr std::pair<std::string_view, std::string_view> kUsualPrefixes[] = {
    {"past_key_values", "present"},
    {"past", "present"},
};

ValuesByName ByName(const Graph& graph, const std::vector<ValueId>& ids) {
  ValuesByName values;
  for (const ValueId id : ids) values.emplace(graph.values[id].name, id);
  return values;
}

absl::Status Require(const ValuesByName& values, std::string_view kind, std::string_view name) {
  if (values.contains(name)) return absl::OkStatus();
  const auto names = std::views::keys(values);
  return InvalidArgument("the feedback names the ", kind, " \"", name,
                         "\", which the model lacks; its ", kind,
                         "s are: ", ListNames({names.begin(), names.end()}, name));
}

ValueId UsualOutput(const ValuesByName& outputs, std::string_view input) {
  for (const auto& [past, present] : kUsualPrefixes) {
    if (!input.starts_with(past)) continue;
    const auto output = outputs.find(absl::StrCat(present, input.substr(past.size())));
    if (output != outputs.end()) return output->second;
  }
  return kNoValue;
}

}  // namespace

absl::StatusOr<std::vector<Cache>> FindCaches(const Graph& graph,
                                              const std::map<std::string, std::string>& feedback) {
  const ValuesByName inputs = ByName(graph, graph.inputs);
  const ValuesByName outputs = ByName(graph, graph.outputs);
  for (const auto& [input, output] : feedback) {
    WEFT_RETURN_IF_ERROR(Require(inputs, "input", input));
    if (!output.empty()) WEFT_RETURN_IF_ERROR(Require(outputs, "output", output));
  }
  std::vector<Cache> caches;
  for (const ValueId id : graph.inputs) {
    const std::string& name = graph.values[id].name;
    if (const auto given = feedback.find(name); given != feedback.end()) {
      caches.push_back({id, given->second.empty() ? kNoValue : outputs.at(given->second)});
    } else if (const ValueId output = UsualOutput(outputs, name); output != kNoValue ||
                                                                  name.starts_with("past_key_") ||
                                                                  name.starts_with("past_value_")) {
      caches.push_back({id, output});
    }
  }
  return caches;
}

}  // namespace weft::placement
