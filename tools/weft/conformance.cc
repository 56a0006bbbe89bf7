#include "tools/weft/conformance.h"

#include <fnmatch.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/executor/device_registry.h"
#include "core/tensorweft.h"
#include "core/transport/conformance/process_pair.h"
#include "core/transport/conformance/side_process.h"
#include "core/transport/conformance/suite.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

using conformance::CaseResult;
using conformance::ProcessPair;
using Verdict = CaseResult::Verdict;
using Names = std::vector<std::string>;

constexpr absl::Duration kDefaultTimeout = absl::Seconds(20);

// The cases whose names hold any of `patterns`.
absl::StatusOr<Names> Matching(const Names& patterns, std::string_view flag) {
  const Names all = conformance::CaseNames();
  Names matches;
  for (const std::string& pattern : patterns) {
    const size_t before = matches.size();
    for (const std::string& name : all) {
      if (fnmatch(absl::StrCat("*", pattern, "*").c_str(), name.c_str(), FNM_CASEFOLD) == 0) {
        matches.push_back(name);
      }
    }
    if (matches.size() == before) {
      return InvalidArgument(flag, ": no case's name holds \"", pattern, "\"",
                             Suggestion(pattern, all));
    }
  }
  return matches;
}

absl::StatusOr<Names> ChooseCases(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const Names wanted, Matching(arguments.cases, "--case"));
  WEFT_ASSIGN_OR_RETURN(const Names unwanted, Matching(arguments.skipped_cases, "--skip"));
  Names names = conformance::CaseNames();
  std::erase_if(names, [&](const std::string& name) {
    return (!wanted.empty() && std::ranges::count(wanted, name) == 0) ||
           std::ranges::count(unwanted, name) > 0;
  });
  if (names.empty()) return InvalidArgument("--skip leaves no case to run");
  return names;
}

absl::StatusOr<std::unique_ptr<ProcessPair>> StartPair(const Arguments& arguments) {
  conformance::Subject subject = {
      .transport = arguments.plugin,
      .settings = {arguments.settings.begin(), arguments.settings.end()},
      .timeout = arguments.timeout.value_or(kDefaultTimeout)};
  if (!arguments.listen.empty()) subject.listen = arguments.listen;
  if (arguments.largest != 0) subject.largest = arguments.largest;
  if (arguments.in_flight != 0) subject.in_flight = arguments.in_flight;

  Names devices = absl::StrSplit(arguments.device, ',');
  if (devices.size() > 2 || (devices.size() == 2 && std::ranges::count(devices, "") > 0)) {
    return InvalidArgument("--device takes one device, or one for each of the two sides");
  }
  std::ranges::replace(devices, "cpu", "");
  if (devices.front().empty() != devices.back().empty()) {
    return InvalidArgument("--device: either both sides have a GPU, or neither");
  }
  return ProcessPair::Start(std::move(subject),
                            {.command = {"/proc/self/exe", "conformance", arguments.plugin},
                             .devices = {devices.front(), devices.back()},
                             .variables = {arguments.variables_a, arguments.variables_b}});
}

absl::Status Print(const std::string& text) {
  YieldToInterrupt();
  if (std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write to standard output");
}

const char* NameOf(Verdict verdict) {
  return verdict == Verdict::kPassed   ? "passed"
         : verdict == Verdict::kFailed ? "failed"
                                       : "skipped";
}

std::string ToLine(const CaseResult& result) {
  return absl::StrFormat("%-7s %6.2f s  %s%s%s\n",
                         result.verdict == Verdict::kFailed ? "FAILED" : NameOf(result.verdict),
                         absl::ToDoubleSeconds(result.time), result.name,
                         result.reason.empty() ? "" : ": ", Printable(result.reason));
}

int64_t CountOf(const std::vector<CaseResult>& results, Verdict verdict) {
  return std::ranges::count(results, verdict, &CaseResult::verdict);
}

std::string ToJson(const ProcessPair& pair, const std::vector<CaseResult>& results) {
  nlohmann::ordered_json json = {{"transport", pair.transport()}, {"path", pair.path()}};
  for (const Verdict verdict : {Verdict::kPassed, Verdict::kFailed, Verdict::kSkipped}) {
    json[NameOf(verdict)] = CountOf(results, verdict);
  }
  for (const CaseResult& result : results) {
    json["cases"].push_back({{"name", result.name},
                             {"result", NameOf(result.verdict)},
                             {"reason", result.reason},
                             {"seconds", absl::ToDoubleSeconds(result.time)}});
  }
  return json.dump(2, ' ', true, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

}  // namespace

absl::Status CheckConformance(const Arguments& arguments) {
  if (arguments.plugin.empty()) {
    return InvalidArgument("no plugin was given; see `weft conformance --help`");
  }
  WEFT_ASSIGN_OR_RETURN(const Names names, ChooseCases(arguments));
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<ProcessPair> pair, StartPair(arguments));
  std::vector<CaseResult> results;
  Names failed;
  for (const std::string& name : names) {
    if (!failed.empty() && failed.front() == conformance::kConnectsCase) {
      results.push_back({name, Verdict::kFailed, "not run, as the two sides do not connect"});
    } else {
      results.push_back(pair->Run(name, name == names.back()));
    }
    if (results.back().verdict == Verdict::kFailed) failed.push_back(name);
    if (!arguments.json) WEFT_RETURN_IF_ERROR(Print(ToLine(results.back())));
  }
  WEFT_RETURN_IF_ERROR(
      Print(arguments.json
                ? ToJson(*pair, results)
                : absl::StrFormat("%s: %d passed, %d failed, %d skipped\n",
                                  Printable(pair->transport()), CountOf(results, Verdict::kPassed),
                                  failed.size(), CountOf(results, Verdict::kSkipped))));
  if (failed.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(pair->transport(), " failed ", Count(std::ssize(failed), "case"),
                   "; to run one alone, add --case ", failed.front()));
}

std::optional<int> ServeConformanceSide() {
  if (!conformance::IsSide()) return std::nullopt;
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  return conformance::ServeSide(
      [](const std::string& name, int side) -> absl::StatusOr<std::shared_ptr<Device>> {
        WEFT_ASSIGN_OR_RETURN(OpenedDevice opened, OpenDevice(name, 0, side));
        return std::move(opened.device);
      });
}

}  // namespace weft::cli
