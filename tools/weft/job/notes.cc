#include "tools/weft/job/notes.h"

#include <span>
#include <utility>

namespace weft::cli {

absl::Status SendNote(const Group& group, const Note& note, int to, std::string_view key) {
  const std::string bytes = static_cast<char>(note.code) + note.text;
  WEFT_ASSIGN_OR_RETURN(const Tensor tensor, Tensor::FromBytes(DType::kUint8, {std::ssize(bytes)},
                                                               std::as_bytes(std::span(bytes))));
  return group.Send(tensor, to, key);
}

absl::StatusOr<Note> ReceiveNote(const Group& group, int from, std::string_view key) {
  WEFT_ASSIGN_OR_RETURN(const Tensor tensor, group.Recv(from, key));
  if (tensor.dtype() != DType::kUint8 || tensor.byte_size() == 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", from, " runs another program; give every rank the same command"));
  }
  const std::string_view bytes(tensor.data<char>(), tensor.byte_size());
  return Note{static_cast<absl::StatusCode>(bytes[0]), std::string(bytes.substr(1))};
}

absl::StatusOr<std::string> ShareText(const Group& group, const std::string& text) {
  if (group.rank() != 0) {
    WEFT_ASSIGN_OR_RETURN(Note note, ReceiveNote(group, 0));
    return std::move(note.text);
  }
  for (int rank = 1; rank < group.size(); ++rank) {
    WEFT_RETURN_IF_ERROR(SendNote(group, {.text = text}, rank));
  }
  return text;
}

}  // namespace weft::cli
