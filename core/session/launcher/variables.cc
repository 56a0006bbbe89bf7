#include "core/session/launcher/variables.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "core/base/status.h"

namespace weft::internal {

std::string Variables::Get(const char* name) const {
  if (values_) return values_->contains(name) ? values_->at(name) : "";
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

absl::StatusOr<std::string> Variables::Text(const char* name) const {
  if (Has(name)) return Get(name);
  return absl::NotFoundError(absl::StrCat(name, " is not set"));
}

absl::StatusOr<int> Variables::Number(const char* name, int least, int most) const {
  WEFT_ASSIGN_OR_RETURN(const std::string text, Text(name));
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return number;
  return InvalidArgument(name, " is \"", text, "\", but must be a whole number from ", least,
                         most == INT_MAX ? " up" : absl::StrCat(" to ", most));
}

absl::StatusOr<std::string> Variables::Host(const char* name) const {
  WEFT_ASSIGN_OR_RETURN(std::string host, Text(name));
  const auto colons = std::ranges::count(host, ':');
  if (colons == 1) {
    return InvalidArgument(name, " is \"", host, "\", but the port belongs in ",
                           absl::StrReplaceAll(name, {{"ADDR", "PORT"}}));
  }
  if (colons > 1 && !host.starts_with('[')) return absl::StrCat("[", host, "]");
  return host;
}

}  // namespace weft::internal
