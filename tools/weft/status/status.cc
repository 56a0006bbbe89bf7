#include "tools/weft/status/status.h"

#include <cerrno>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/status/render.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

// As long as a client waits for a silent worker.
constexpr absl::Duration kDefaultTimeout = absl::Seconds(5);

absl::Status CheckAnswered(const Surveyed& workers) {
  std::vector<absl::Status> failures;
  for (const internal::SurveyedWorker& worker : workers) {
    if (!worker.snapshot.ok()) failures.push_back(worker.snapshot.status());
  }
  if (failures.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("no answer from ", failures.size(), " of ",
                                             Count(std::ssize(workers), "worker"), ": ",
                                             failures[0].message()));
}

}  // namespace

absl::Status ShowStatus(const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(
      const Surveyed workers,
      internal::Survey(arguments.cluster, arguments.timeout.value_or(kDefaultTimeout),
                       arguments.credentials, arguments.settings));
  const std::string text = arguments.json ? StatusAsJson(workers) : StatusAsText(workers);
  YieldToInterrupt();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write to standard output");
  }
  return CheckAnswered(workers);
}

}  // namespace weft::cli
