#include "core/session/diagnosis/activity.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft::internal {
namespace {

constexpr size_t kLongestName = 100;
constexpr size_t kLongestText = 200;
// Room for a wait on each member of the largest Group.
constexpr size_t kLongestMessage = size_t{1} << 20;

// Never cuts a UTF-8 character in two.
std::string Shortened(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  while (limit > 0 && (text[limit] & 0xc0) == 0x80) --limit;
  return absl::StrCat(text.substr(0, limit), "...");
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string escaped;
  for (const char c : text.substr(0, kLongestText + 1)) {
    const std::string character(1, c);
    escaped += absl::ascii_iscntrl(c) ? absl::CEscape(character) : character;
  }
  return Shortened(escaped, kLongestText);
}

std::string Quoted(std::string_view name) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(Shortened(name, kLongestName)), "\"");
}

// The first line is `doing`, and each other is a wait: "RANK NEED WHAT".
std::string Activity::Encode() const {
  std::string message = Printable(doing);
  for (const auto& [rank, wait] : waits) {
    absl::StrAppend(&message, "\n", rank, " ", static_cast<int>(wait.need), " ",
                    Printable(wait.what));
  }
  return message;
}

std::optional<Activity> Activity::Decode(std::string_view message) {
  if (message.size() > kLongestMessage) return std::nullopt;
  const std::vector<std::string_view> lines = absl::StrSplit(message, '\n');
  Activity activity{.doing = lines.empty() ? "" : Printable(lines[0])};
  for (size_t i = 1; i < lines.size(); ++i) {
    const std::vector<std::string_view> fields = absl::StrSplit(lines[i], absl::MaxSplits(' ', 2));
    int rank = 0;
    uint32_t need = 0;
    if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &rank) || rank < 0 ||
        !absl::SimpleAtoi(fields[1], &need) ||
        need > static_cast<uint32_t>(Wait::Need::kContinue)) {
      return std::nullopt;
    }
    activity.waits[rank] = {static_cast<Wait::Need>(need), Printable(fields[2])};
  }
  return activity;
}

}  // namespace weft::internal
