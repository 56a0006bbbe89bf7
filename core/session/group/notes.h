// The small messages that ranks post to each other: a few fields of text.

#ifndef CORE_SESSION_GROUP_NOTES_H_
#define CORE_SESSION_GROUP_NOTES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace weft::internal {

using Note = std::vector<std::string>;

inline std::string EncodeNote(const Note& note) { return absl::StrJoin(note, "\n"); }

// Empty unless it has that many fields. Only the last may hold a line break.
inline Note DecodeNote(std::string_view message, int fields) {
  Note note = absl::StrSplit(message, absl::MaxSplits('\n', fields - 1));
  if (std::ssize(note) != fields) note.clear();
  return note;
}

}  // namespace weft::internal

#endif  // CORE_SESSION_GROUP_NOTES_H_
