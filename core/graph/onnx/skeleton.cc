#include "core/graph/onnx/skeleton.h"

#include <algorithm>
#include <climits>
#include <optional>

#include "core/base/status.h"
#include "core/graph/subgraphs.h"
#include "core/graph/weight.h"

namespace weft::onnx_import {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// The messages of onnx.proto that lie on a path from the model to a weight.
enum class Message : uint8_t { kModel, kGraph, kFunction, kNode, kAttribute, kTensor };

constexpr uint64_t kModelGraph = 7;
constexpr uint64_t kTensorExternalData = 13;

// Protocol Buffers parses nothing deeper.
constexpr int kMaxDepth = 100;

std::optional<Message> ChildOf(Message parent, uint64_t field) {
  using enum Message;
  if (parent == kModel && field == kModelGraph) return kGraph;
  if (parent == kModel && field == 25) return kFunction;
  if (parent == kGraph && field == 1) return kNode;
  if (parent == kGraph && field == 5) return kTensor;
  if (parent == kFunction && field == 7) return kNode;
  if (parent == kNode && field == 5) return kAttribute;
  if (parent == kAttribute && field == 5) return kTensor;
  if (parent == kAttribute && field == 6) return kGraph;
  return std::nullopt;
}

// float_data, raw_data and double_data: on the wire, each is a little-endian array.
bool HoldsPlainElements(uint64_t field) { return field == 4 || field == 9 || field == 10; }

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void AppendDelimited(uint64_t field, std::string_view payload, std::string& out) {
  AppendVarint((field << 3) | kDelimited, out);
  AppendVarint(payload.size(), out);
  out.append(payload);
}

void AppendExternalData(std::string_view key, uint64_t value, std::string& out) {
  std::string entry;
  AppendDelimited(1, key, entry);
  AppendDelimited(2, absl::StrCat(value), entry);
  AppendDelimited(kTensorExternalData, entry, out);
}

// Reads through a small window rather than a mapping, as each touch of a mapping would bring in the
// pages of the weights around it.
class Walker {
 public:
  explicit Walker(const ModelSource& source) : source_(source) {}

  // Appends the message in [begin, end) to `out`.
  absl::Status Copy(Message message, uint64_t begin, uint64_t end, int depth, std::string& out) {
    if (depth > kMaxDepth)
      return InvalidArgument("nests its graphs too deeply; the limit is ", kMaxBodyDepth);
    std::optional<Field> elements;
    if (message == Message::kTensor && end - begin > Weight::kSmallBytes) {
      WEFT_ASSIGN_OR_RETURN(elements, FindLargeElements(begin, end));
    }
    while (begin < end) {
      WEFT_ASSIGN_OR_RETURN(const Field field, ReadField(message, begin, end));
      const std::optional<Message> child = ChildOf(message, field.number);
      if (elements && elements->payload == field.payload) {
        AppendExternalData(kInlineOffsetKey, field.payload, out);
        AppendExternalData(kInlineLengthKey, field.end - field.payload, out);
        AppendExternalData(kInlineFieldKey, field.number, out);
      } else if (child && field.delimited && field.end - field.payload > Weight::kSmallBytes) {
        std::string inner;
        WEFT_RETURN_IF_ERROR(Copy(*child, field.payload, field.end, depth + 1, inner));
        AppendDelimited(field.number, inner, out);
      } else {
        WEFT_RETURN_IF_ERROR(Append(begin, field.end, out));
      }
      begin = field.end;
    }
    return absl::OkStatus();
  }

 private:
  static constexpr uint64_t kWindowBytes = 16 << 10;

  struct Field {
    uint64_t number = 0;
    bool delimited = false;
    uint64_t payload = 0;
    uint64_t end = 0;
  };

  static absl::Status Malformed(uint64_t position) {
    return InvalidArgument("is not an ONNX model, or is corrupt: it is malformed at byte ",
                           position);
  }

  // Nothing if the elements are few, or are spread over several fields.
  absl::StatusOr<std::optional<Field>> FindLargeElements(uint64_t begin, uint64_t end) {
    std::optional<Field> found;
    while (begin < end) {
      WEFT_ASSIGN_OR_RETURN(const Field field, ReadField(Message::kTensor, begin, end));
      if (HoldsPlainElements(field.number)) {
        if (found || field.end - field.payload <= Weight::kSmallBytes) return std::nullopt;
        found = field;
      }
      begin = field.end;
    }
    return found;
  }

  absl::StatusOr<Field> ReadField(Message message, uint64_t begin, uint64_t end) {
    uint64_t position = begin;
    WEFT_ASSIGN_OR_RETURN(const uint64_t tag, ReadVarint(position, end));
    Field field{.number = tag >> 3, .delimited = (tag & 7) == kDelimited};
    if (field.number == 0 || tag > UINT32_MAX) return Malformed(begin);
    uint64_t length = 0;
    if (field.delimited) {
      WEFT_ASSIGN_OR_RETURN(length, ReadVarint(position, end));
    } else if ((tag & 7) == kVarint) {
      WEFT_RETURN_IF_ERROR(ReadVarint(position, end).status());
    } else if ((tag & 7) == kFixed32 || (tag & 7) == kFixed64) {
      length = (tag & 7) == kFixed32 ? 4 : 8;
    } else {
      return Malformed(begin);
    }
    if (length > end - position) {
      if (message != Message::kModel) return Malformed(begin);
      if (field.number != kModelGraph) return EndsEarly();
      return InvalidArgument("is truncated: its graph takes ", length, " bytes, but only ",
                             end - position, " are there; copy or download it again");
    }
    field.payload = position;
    field.end = position + length;
    return field;
  }

  absl::Status EndsEarly() const {
    return InvalidArgument("is truncated, or is not an ONNX model: it ends inside a field, after ",
                           source_.size(), " bytes");
  }

  absl::StatusOr<uint64_t> ReadVarint(uint64_t& position, uint64_t end) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && position < end; shift += 7) {
      if (!InWindow(position)) WEFT_RETURN_IF_ERROR(MoveWindow(position));
      const auto byte = static_cast<uint8_t>(window_[position++ - window_begin_]);
      value |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    return position == source_.size() ? EndsEarly() : Malformed(position);
  }

  absl::Status Append(uint64_t begin, uint64_t end, std::string& out) {
    copied_ += end - begin;
    if (copied_ > INT_MAX) {
      return InvalidArgument("holds over 2 GiB besides its weights, which ONNX does not allow");
    }
    while (begin < end) {
      if (!InWindow(begin)) WEFT_RETURN_IF_ERROR(MoveWindow(begin));
      const std::string_view part =
          std::string_view(window_).substr(begin - window_begin_, end - begin);
      out.append(part);
      begin += part.size();
    }
    return absl::OkStatus();
  }

  bool InWindow(uint64_t position) const {
    return position >= window_begin_ && position - window_begin_ < window_.size();
  }

  absl::Status MoveWindow(uint64_t position) {
    window_begin_ = position;
    window_.resize(std::min(kWindowBytes, source_.size() - position));
    return Annotate(source_.Read(position, std::as_writable_bytes(std::span(window_))),
                    "cannot be read");
  }

  const ModelSource& source_;
  std::string window_;
  uint64_t window_begin_ = 0;
  uint64_t copied_ = 0;
};

// Recognises the files that people most often have in place of a model.
absl::Status RefuseOtherFormats(const ModelSource& source) {
  if (source.size() == 0) return InvalidArgument("is empty, so it is not an ONNX model");
  std::string head(std::min<uint64_t>(source.size(), 64), '\0');
  WEFT_RETURN_IF_ERROR(
      Annotate(source.Read(0, std::as_writable_bytes(std::span(head))), "cannot be read"));
  if (head.starts_with("version https://git-lfs")) {
    return InvalidArgument(
        "is a Git LFS pointer, not an ONNX model; run `git lfs pull` to fetch the real file");
  }
  if (head.starts_with("PK\x03\x04")) {
    return InvalidArgument(
        "is not an ONNX model but a zip archive, such as a PyTorch checkpoint or an .npz file");
  }
  if (head.starts_with("<!") || head.starts_with("<html")) {
    return InvalidArgument("is not an ONNX model but a web page; download the file itself");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ModelSource::Read(uint64_t offset, std::span<std::byte> destination) const {
  if (file_ != nullptr) return file_->Read(offset, destination);
  if (offset > size() || destination.size() > size() - offset) {
    return InvalidArgument("the model ends before byte ", offset, " + ", destination.size());
  }
  std::ranges::copy(std::as_bytes(std::span(bytes_)).subspan(offset, destination.size()),
                    destination.begin());
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadSkeleton(const ModelSource& source) {
  WEFT_RETURN_IF_ERROR(RefuseOtherFormats(source));
  std::string skeleton;
  WEFT_RETURN_IF_ERROR(
      Walker(source).Copy(Message::kModel, 0, source.size(), /*depth=*/0, skeleton));
  return skeleton;
}

}  // namespace weft::onnx_import
