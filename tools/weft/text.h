// Helpers for what the command shows to people.

#ifndef TOOLS_WEFT_TEXT_H_
#define TOOLS_WEFT_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::cli {

// `text` with escapes such as \x1b for bytes that are not UTF-8, and for characters that a terminal
// would act on or that reorder a line. Names from models and files must pass through it.
std::string Printable(std::string_view text);

// `; did you mean "CANDIDATE"?` if one is close to `word`, and otherwise nothing.
std::string Suggestion(std::string_view word, const std::vector<std::string>& candidates);

template <typename Items>
std::vector<std::string> NamesOf(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

// The first few, each in quotes, or "none".
std::string Quoted(const std::vector<std::string>& names);

// "1 node", "2 nodes".
std::string Count(int64_t count, std::string_view noun);

// Lines of printable, left-aligned columns.
std::string Table(std::vector<std::vector<std::string>> rows, std::string_view indent = "");

}  // namespace weft::cli

#endif  // TOOLS_WEFT_TEXT_H_
