#include "core/base/size_limits.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <climits>

#include "core/base/status.h"

namespace weft {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::io::CodedInputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// Protocol Buffers parses nothing deeper.
constexpr int kMaxMessageDepth = 100;

struct FieldCounter {
  void Count(std::string_view message, const Descriptor& type, int depth) {
    CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                           static_cast<int>(message.size()));
    while (fields <= limit) {
      const uint32_t tag = input.ReadTag();
      if (tag == 0) return;
      ++fields;
      // The marks round a group have no payload, so its fields count as this message's.
      const uint32_t wire_type = tag & 7;
      uint64_t number = 0;
      if ((wire_type == kVarint || wire_type == kDelimited) && !input.ReadVarint64(&number)) return;
      if (wire_type == kFixed32 && !input.Skip(4)) return;
      if (wire_type == kFixed64 && !input.Skip(8)) return;
      if (wire_type != kDelimited) continue;

      // The parser reads into a message before it finds that its end is missing.
      const std::string_view payload = message.substr(input.CurrentPosition(), number);
      if (!input.Skip(static_cast<int>(payload.size()))) return;
      const auto* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      const Descriptor* inner = field != nullptr ? field->message_type() : nullptr;
      if (inner == nullptr) continue;
      found += inner == sought ? 1 : 0;
      if (!payload.empty() && depth < kMaxMessageDepth) Count(payload, *inner, depth + 1);
    }
  }

  const uint64_t limit;
  const Descriptor* const sought;
  uint64_t fields = 0;
  uint64_t found = 0;
};

}  // namespace

absl::Status CheckCount(uint64_t count, uint64_t limit, std::string_view things) {
  if (count <= limit) return absl::OkStatus();
  return InvalidArgument("has ", count, " ", things, ", and the limit is ", limit);
}

absl::Status CheckJsonSize(std::string_view text) {
  WEFT_RETURN_IF_ERROR(CheckCount(text.size(), kMaxJsonBytes, "bytes"));
  uint64_t depth = 0;
  uint64_t deepest = 0;
  uint64_t values = 1;  // Each further one follows an opening bracket or a comma.
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      deepest = std::max(deepest, ++depth);
      ++values;
    } else if (c == ',') {
      ++values;
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
  WEFT_RETURN_IF_ERROR(CheckCount(deepest, kMaxJsonDepth, "levels of nesting"));
  return CheckCount(values, kMaxJsonValues, "values");
}

absl::StatusOr<uint64_t> CheckFieldCount(std::string_view message, const Descriptor& type,
                                         uint64_t limit, const Descriptor* sought) {
  WEFT_RETURN_IF_ERROR(CheckCount(message.size(), INT_MAX, "bytes"));
  FieldCounter counter{limit, sought};
  counter.Count(message, type, /*depth=*/0);
  if (counter.fields <= limit) return counter.found;
  return InvalidArgument("has more than ", limit, " fields, which is the limit");
}

}  // namespace weft
