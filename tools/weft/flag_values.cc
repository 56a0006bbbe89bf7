#include "tools/weft/flag_values.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

absl::Status ParseChoice(std::string_view text, const std::vector<std::string>& choices,
                         std::string& chosen) {
  chosen = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"-", "_"}});
  if (std::ranges::count(choices, chosen) > 0) return absl::OkStatus();
  return InvalidArgument("\"", text, "\" is not one of ", Quoted(choices));
}

}  // namespace

absl::Status ParseList(std::string_view text, std::vector<std::string>& list) {
  const size_t before = list.size();
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    list.emplace_back(absl::StripAsciiWhitespace(item));
  }
  return list.size() > before ? absl::OkStatus() : InvalidArgument("the list is empty");
}

absl::Status SetLoss(std::string_view value, Arguments& arguments) {
  return ParseChoice(value, {"cross_entropy", "mse", "model"}, arguments.loss);
}

absl::Status SetOptimizer(std::string_view value, Arguments& arguments) {
  return ParseChoice(value, {"sgd", "adamw"}, arguments.optimizer);
}

absl::Status SetIgnoreIndex(std::string_view value, Arguments& arguments) {
  if (absl::SimpleAtoi(value, &arguments.ignore_index)) return absl::OkStatus();
  return InvalidArgument("\"", value, "\" is not a whole number");
}

absl::Status SetSeed(std::string_view value, Arguments& arguments) {
  if (absl::SimpleAtoi(value, &arguments.seed)) return absl::OkStatus();
  return InvalidArgument("\"", value, "\" is not a whole number from 0 to ", UINT32_MAX);
}

absl::Status AddSetting(std::string_view value, Arguments& arguments) {
  const size_t equals = value.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", value, "\" is not a key, then \"=\", then a value");
  }
  arguments.settings[std::string(value.substr(0, equals))] = value.substr(equals + 1);
  return absl::OkStatus();
}

absl::Status AddFeedback(std::string_view value, Arguments& arguments) {
  const size_t equals = value.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    return InvalidArgument("\"", value, "\" is not an input, then \"=\", then an output");
  }
  arguments.feedback[std::string(value.substr(0, equals))] = value.substr(equals + 1);
  return absl::OkStatus();
}

absl::Status SetMemoryLimit(std::string_view value, Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(arguments.memory_limit, ParseBytes(value));
  return absl::OkStatus();
}

absl::Status SetLargest(std::string_view value, Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(arguments.largest, ParseBytes(value));
  if (arguments.largest >= kMiB && arguments.largest <= 64 * kGiB) return absl::OkStatus();
  return InvalidArgument("\"", value, "\" is not from 1MiB to 64GiB");
}

absl::Status SetTimeout(std::string_view value, Arguments& arguments) {
  absl::Duration timeout;
  if (double seconds = 0; absl::SimpleAtod(value, &seconds) && std::isfinite(seconds)) {
    timeout = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(value, &timeout)) {
    timeout = absl::ZeroDuration();
  }
  if (timeout <= absl::ZeroDuration()) {
    return InvalidArgument("\"", value, "\" is not a positive number of seconds");
  }
  arguments.timeout = timeout;
  return absl::OkStatus();
}

}  // namespace weft::cli
