// Short texts that the ranks of the command pass one another.

#ifndef TOOLS_WEFT_JOB_NOTES_H_
#define TOOLS_WEFT_JOB_NOTES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/tensorweft.h"

namespace weft::cli {

// A text, or the error that its sender met in making it.
struct Note {
  static Note Of(const absl::Status& status) {
    return {status.code(), std::string(status.message())};
  }
  absl::Status status() const { return {code, text}; }

  absl::StatusCode code = absl::StatusCode::kOk;
  std::string text;
};

absl::Status SendNote(const Group& group, const Note& note, int to, std::string_view key = "");
absl::StatusOr<Note> ReceiveNote(const Group& group, int from, std::string_view key = "");

// Rank 0's text, on every rank.
absl::StatusOr<std::string> ShareText(const Group& group, const std::string& text);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_JOB_NOTES_H_
