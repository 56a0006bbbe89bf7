// Reads the values of flags into Arguments. An error says what is wrong with the value.

#ifndef TOOLS_WEFT_FLAG_VALUES_H_
#define TOOLS_WEFT_FLAG_VALUES_H_

#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "core/tensorweft.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

template <typename T>
absl::Status ParseNumber(std::string_view text, int least, T most, T& number) {
  if (absl::SimpleAtoi(text, &number) && number >= least && number <= most) return absl::OkStatus();
  return InvalidArgument("\"", text, "\" is not a whole number ",
                         most == std::numeric_limits<T>::max()
                             ? absl::StrCat("of at least ", least)
                             : absl::StrCat("from ", least, " to ", most));
}

// The name may itself hold '='.
template <typename T>
absl::Status ParseNamedNumber(std::string_view text, std::map<std::string, T>& numbers) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", text, "\" is not a name, then \"=\", then a number");
  }
  return ParseNumber(text.substr(equals + 1), 0, std::numeric_limits<T>::max(),
                     numbers[std::string(text.substr(0, equals))]);
}

absl::Status ParseList(std::string_view text, std::vector<std::string>& list);

template <bool Arguments::* kField>
absl::Status SetSwitch(std::string_view, Arguments& arguments) {
  arguments.*kField = true;
  return absl::OkStatus();
}

template <std::string Arguments::* kField>
absl::Status SetText(std::string_view value, Arguments& arguments) {
  arguments.*kField = value;
  return absl::OkStatus();
}

template <std::string Credentials::* kField>
absl::Status SetCredential(std::string_view value, Arguments& arguments) {
  arguments.credentials.*kField = value;
  return absl::OkStatus();
}

template <int Arguments::* kField, int kMost>
absl::Status SetCount(std::string_view value, Arguments& arguments) {
  return ParseNumber(value, 1, kMost, arguments.*kField);
}

template <auto kField>
absl::Status AddItems(std::string_view value, Arguments& arguments) {
  return ParseList(value, arguments.*kField);
}

template <auto kField>
absl::Status AddNamedNumber(std::string_view value, Arguments& arguments) {
  return ParseNamedNumber(value, arguments.*kField);
}

template <auto kField>
absl::Status AddText(std::string_view value, Arguments& arguments) {
  (arguments.*kField).emplace_back(value);
  return absl::OkStatus();
}

template <std::optional<double> Arguments::* kField>
absl::Status SetAmount(std::string_view value, Arguments& arguments) {
  double amount = 0;
  if (!absl::SimpleAtod(value, &amount) || !std::isfinite(amount) || amount < 0) {
    return InvalidArgument("\"", value, "\" is not a number of at least 0, such as 0.01 or 1e-3");
  }
  arguments.*kField = amount;
  return absl::OkStatus();
}

template <auto kField>
absl::Status AddVariable(std::string_view value, Arguments& arguments) {
  if (const size_t equals = value.find('='); equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", value, "\" is not a name, then \"=\", then a value");
  }
  (arguments.*kField).emplace_back(value);
  return absl::OkStatus();
}

absl::Status SetLoss(std::string_view value, Arguments& arguments);
absl::Status SetOptimizer(std::string_view value, Arguments& arguments);
absl::Status SetIgnoreIndex(std::string_view value, Arguments& arguments);
absl::Status SetSeed(std::string_view value, Arguments& arguments);
absl::Status AddSetting(std::string_view value, Arguments& arguments);
absl::Status AddFeedback(std::string_view value, Arguments& arguments);
absl::Status SetMemoryLimit(std::string_view value, Arguments& arguments);
absl::Status SetLargest(std::string_view value, Arguments& arguments);
absl::Status SetTimeout(std::string_view value, Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_FLAG_VALUES_H_
