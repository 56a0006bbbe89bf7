#include "tools/weft/doctor/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/weft/text.h"

namespace weft::cli::doctor {
namespace {

const char* NameOf(Verdict verdict) {
  switch (verdict) {
    case Verdict::kOk:
      return "ok";
    case Verdict::kAbsent:
      return "absent";
    case Verdict::kWarning:
      return "warning";
    case Verdict::kFailed:
      break;
  }
  return "failed";
}

int64_t Tally(const Findings& findings, Verdict verdict) {
  return std::ranges::count(findings, verdict, &Finding::verdict);
}

}  // namespace

std::string ToText(const Findings& findings) {
  std::vector<std::vector<std::string>> rows;
  for (const Finding& finding : findings) {
    rows.push_back({NameOf(finding.verdict), finding.check, finding.detail});
    if (!finding.fix.empty()) rows.push_back({"", "", absl::StrCat("fix: ", finding.fix)});
  }
  return absl::StrCat(Table(std::move(rows)), "\n",
                      Count(Tally(findings, Verdict::kFailed), "failure"), ", ",
                      Count(Tally(findings, Verdict::kWarning), "warning"), "\n");
}

std::string ToJson(const Findings& findings) {
  using Json = nlohmann::ordered_json;
  Json json;
  json["failures"] = Tally(findings, Verdict::kFailed);
  json["warnings"] = Tally(findings, Verdict::kWarning);
  json["findings"] = Json::array();
  for (const Finding& finding : findings) {
    Json& entry = json["findings"].emplace_back();
    entry["check"] = finding.check;
    entry["verdict"] = NameOf(finding.verdict);
    entry["detail"] = finding.detail;
    entry["fix"] = finding.fix.empty() ? Json() : Json(finding.fix);
  }
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

absl::Status ToStatus(const Findings& findings) {
  std::set<std::string> failed;
  for (const Finding& finding : findings) {
    if (finding.verdict == Verdict::kFailed) failed.insert(finding.check);
  }
  if (failed.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("this machine failed the check of ", absl::StrJoin(failed, " and ")));
}

}  // namespace weft::cli::doctor
