#ifndef CORE_BASE_UNITS_H_
#define CORE_BASE_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

// "512 B", "1.5 MiB".
std::string FormatBytes(uint64_t bytes);

// Reads "4096", "512MiB", "1.5 GB" or "2g", in any case. K, M, G and T, alone or before "iB", are
// powers of 1,024; before "B" they are powers of 1,000.
absl::StatusOr<uint64_t> ParseBytes(std::string_view text);

// The least multiple of `unit` that is at least `value`.
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace weft

#endif  // CORE_BASE_UNITS_H_
