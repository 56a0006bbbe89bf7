#include "tools/weft/text.h"

#include <utf8_validity.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::cli {
namespace {

// UTF-8 sorts as its code points do.
bool IsControl(std::string_view character) {
  const auto within = [&](std::string_view first, std::string_view last) {
    return first <= character && character <= last;
  };
  return character < " " || within("\x7f", "\xc2\x9f") ||  // C0, DEL and C1.
         within("\xe2\x80\xa8", "\xe2\x80\xae") ||  // Line separators and direction overrides.
         within("\xe2\x81\xa6", "\xe2\x81\xa9");    // Direction isolates.
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]);
      const size_t replaced = diagonal + (same ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::string_view character =
        text.substr(0, std::max(1, std::countl_one(static_cast<uint8_t>(text[0]))));
    const bool valid = utf8_range::IsStructurallyValid(character);
    if (!valid) character = character.substr(0, 1);
    result += valid && !IsControl(character) ? std::string(character) : absl::CHexEscape(character);
    text.remove_prefix(character.size());
  }
  return result;
}

std::string Suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string* best = nullptr;
  size_t best_distance = std::max<size_t>(word.size() < 3 ? 1 : 2, word.size() / 4) + 1;
  for (const std::string& candidate : candidates) {
    const bool abbreviates = word.size() >= 4 && candidate.starts_with(word);
    const size_t distance = abbreviates ? 1 : EditDistance(word, candidate);
    if (distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best == nullptr ? "" : absl::StrCat("; did you mean \"", *best, "\"?");
}

std::string Quoted(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 12;
  if (names.empty()) return "none";
  const std::span shown = std::span(names).first(std::min(names.size(), kMostShown));
  return absl::StrCat(
      "\"", absl::StrJoin(shown, "\", \""), "\"",
      names.size() > kMostShown ? absl::StrCat(" and ", names.size() - kMostShown, " more") : "");
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Table(std::vector<std::vector<std::string>> rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    }
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

}  // namespace weft::cli
