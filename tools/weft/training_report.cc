// What `weft train` and `weft plan --trainable` print for people.

#include "absl/strings/str_format.h"
#include "tools/weft/report.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

std::string UsersOf(const ParameterInfo& info) {
  if (info.users.empty()) return "-";
  return absl::StrCat(info.users[0],
                      info.users.size() > 1 ? absl::StrCat(" +", info.users.size() - 1) : "");
}

std::string ToText(const TrainReport::Validation& validation) {
  std::string text = absl::StrFormat("validation loss %.4g", validation.loss);
  if (validation.accuracy) {
    absl::StrAppendFormat(&text, "  accuracy %.2f%%", 100 * *validation.accuracy);
  }
  return text;
}

}  // namespace

std::string CountTrainable(const ParameterReport& report) {
  int64_t tensors = 0;
  int64_t elements = 0;
  for (const ParameterInfo& info : report.initializers) {
    if (!info.trainable) continue;
    ++tensors;
    elements += NumElements(info.shape);
  }
  return absl::StrCat(tensors, " of ", Count(std::ssize(report.initializers), "initializer"), " (",
                      Count(elements, "element"), ")");
}

std::string ToText(const ParameterReport& report) {
  std::vector<std::vector<std::string>> rows = {
      {"initializer", "type", "module", "users", "trains", "why"}};
  for (const ParameterInfo& info : report.initializers) {
    rows.push_back({info.name, FormatType(info.dtype, info.shape),
                    info.module.empty() ? "-" : info.module, UsersOf(info),
                    info.trainable ? "yes" : "no", info.reason});
  }
  std::string text = absl::StrCat(Table(rows), "\ntrainable: ", CountTrainable(report), "\n");
  for (const std::string& warning : report.warnings) {
    absl::StrAppend(&text, "warning: ", Printable(warning), "\n");
  }
  return text;
}

std::string ToText(const TrainReport::Epoch& epoch, int64_t epochs) {
  return absl::StrFormat("epoch %d/%d  loss %.4g  %.0f samples/s%s", epoch.number, epochs,
                         epoch.loss, epoch.samples_per_second,
                         epoch.validation ? "  " + ToText(*epoch.validation) : "");
}

std::string ToText(const TrainReport& report) {
  std::string text = absl::StrCat("trained for ", Count(report.steps, "step"));
  if (report.validation) absl::StrAppend(&text, ": ", ToText(*report.validation));
  if (!report.saved_to.empty()) absl::StrAppend(&text, "\nsaved ", Printable(report.saved_to));
  return text + "\n";
}

}  // namespace weft::cli
