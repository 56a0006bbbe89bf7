#include "core/graph/placement/dim_formula.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace weft::placement {

std::optional<int64_t> EvaluateDimFormula(
    std::string_view name, absl::FunctionRef<std::optional<int64_t>(std::string_view)> size_of) {
  constexpr std::string_view kOperators = "+-*";
  if (name.find_first_of(kOperators) == std::string_view::npos) return std::nullopt;
  int64_t sum = 0;
  int64_t term = 1;
  while (true) {
    const size_t end = name.find_first_of(kOperators);
    const std::string_view word = absl::StripAsciiWhitespace(name.substr(0, end));
    int64_t number = 0;
    const std::optional<int64_t> factor = absl::SimpleAtoi(word, &number) ? number : size_of(word);
    if (!factor || __builtin_mul_overflow(term, *factor, &term)) return std::nullopt;
    const bool is_last = end == std::string_view::npos;
    if (is_last || name[end] != '*') {
      if (__builtin_add_overflow(sum, term, &sum)) return std::nullopt;
      if (is_last) return sum >= 0 ? std::optional(sum) : std::nullopt;
      term = name[end] == '-' ? -1 : 1;
    }
    name.remove_prefix(end + 1);
  }
}

}  // namespace weft::placement
