#ifndef CORE_SESSION_LAUNCHER_VARIABLES_H_
#define CORE_SESSION_LAUNCHER_VARIABLES_H_

#include <climits>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::internal {

// Environment variables. One that is empty counts as not set, and errors name the variable.
class Variables {
 public:
  // This process's own.
  Variables() = default;
  explicit Variables(std::map<std::string, std::string> values) : values_(std::move(values)) {}

  // Empty if it is not set.
  std::string Get(const char* name) const;
  bool Has(const char* name) const { return !Get(name).empty(); }

  // These are NotFound if it is not set, and InvalidArgument if it is wrong.
  absl::StatusOr<std::string> Text(const char* name) const;
  absl::StatusOr<int> Number(const char* name, int least, int most = INT_MAX) const;
  // With brackets round an IPv6 address.
  absl::StatusOr<std::string> Host(const char* name) const;

 private:
  std::optional<std::map<std::string, std::string>> values_;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_LAUNCHER_VARIABLES_H_
