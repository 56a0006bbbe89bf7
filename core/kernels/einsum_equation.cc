#include "core/kernels/einsum_equation.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"

namespace weft::kernels {
namespace {

// Makes the ellipsis one character. False unless that and letters are all that there is.
bool Compact(std::string& term) {
  const auto dots = std::ranges::count(term, '.');
  if (dots != 0) {
    if (dots != 3 || term.find("...") == std::string::npos) return false;
    term.erase(term.find('.'), 2);
  }
  return std::ranges::all_of(term, [](char c) { return c == '.' || absl::ascii_isalpha(c); });
}

// Ellipses are aligned at their ends, as in broadcasting.
void SpellOut(std::string& term, int axes) {
  const size_t place = term.find('.');
  if (place == std::string::npos) return;
  term.erase(place, 1);
  for (int axis = 0; axis < axes; ++axis) term.insert(place, 1, static_cast<char>(axis));
}

}  // namespace

absl::StatusOr<Equation> Equation::Parse(std::string_view text, int num_inputs) {
  const auto refuse = [&](const auto&... why) {
    return InvalidArgument("equation \"", text, "\" ", why...);
  };
  const std::string dense = absl::StrReplaceAll(text, {{" ", ""}});
  const size_t arrow = dense.find("->");
  Equation equation;
  equation.inputs = absl::StrSplit(std::string_view(dense).substr(0, arrow), ',');
  if (arrow != std::string::npos) equation.output = dense.substr(arrow + 2);
  if (!std::ranges::all_of(equation.inputs, Compact) || !Compact(equation.output)) {
    return refuse("has a term that is not letters and at most one ellipsis");
  }
  if (std::ssize(equation.inputs) != num_inputs) {
    return refuse("has ", equation.inputs.size(), " terms, for ", num_inputs, " inputs");
  }
  std::string all = absl::StrJoin(equation.inputs, "");
  if (arrow == std::string::npos) {
    std::ranges::sort(all);
    equation.output = ".";
    for (const char label : all) {
      if (label != '.' && std::ranges::count(all, label) == 1) equation.output += label;
    }
  }
  for (const char label : equation.output) {
    if (label == '.') continue;
    if (std::ranges::count(equation.output, label) > 1 || std::ranges::count(all, label) == 0) {
      return refuse("has '", std::string(1, label), "' twice in its output, or in no input");
    }
  }
  return equation;
}

absl::StatusOr<Equation> Equation::ForRanks(std::span<const int> ranks) const {
  Equation spelt = *this;
  int widest = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto dots = std::ranges::count(inputs[i], '.');
    const auto letters = std::ssize(inputs[i]) - dots;
    if (dots == 0 ? ranks[i] != letters : ranks[i] < letters) {
      return InvalidArgument("input ", i, " has ", ranks[i], " dimensions, but the equation names ",
                             letters);
    }
    const auto unnamed = static_cast<int>(ranks[i] - letters);
    SpellOut(spelt.inputs[i], unnamed);
    widest = std::max(widest, unnamed);
  }
  SpellOut(spelt.output, widest);
  return spelt;
}

}  // namespace weft::kernels
