// Checks on the size of what comes from a file or a peer, to be made before it is parsed: a parser
// can spend a hundred bytes of memory on one of input. They allocate nothing. See docs/limits.md.

#ifndef CORE_BASE_SIZE_LIMITS_H_
#define CORE_BASE_SIZE_LIMITS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace weft {

// Errors complete the sentence "It ...": "has 7 `things`, and the limit is 5".
absl::Status CheckCount(uint64_t count, uint64_t limit, std::string_view things);

inline constexpr uint64_t kMaxJsonBytes = 100'000'000;
inline constexpr uint64_t kMaxJsonDepth = 32;
inline constexpr uint64_t kMaxJsonValues = 10'000'000;

// Checks those three. Whether the text is JSON at all is left to its parser.
absl::Status CheckJsonSize(std::string_view text);

// Checks the number of fields, at any depth, in a serialized Protocol Buffer of `type`. A packed
// list is one field. Returns how many of them hold a message of the type `sought`. A malformed
// message is counted at least as far as its parser will get.
absl::StatusOr<uint64_t> CheckFieldCount(std::string_view message,
                                         const google::protobuf::Descriptor& type, uint64_t limit,
                                         const google::protobuf::Descriptor* sought = nullptr);

}  // namespace weft

#endif  // CORE_BASE_SIZE_LIMITS_H_
