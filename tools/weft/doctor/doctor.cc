#include "tools/weft/doctor/doctor.h"

#include <cerrno>
#include <cstdio>
#include <string>

#include "tools/weft/doctor/checks.h"
#include "tools/weft/doctor/machine.h"
#include "tools/weft/doctor/report.h"

namespace weft::cli {

absl::Status Doctor(bool json) {
  const doctor::Findings findings = doctor::Examine({doctor::ReadSystem(), doctor::ProbeProcess()});
  const std::string text = json ? doctor::ToJson(findings) : doctor::ToText(findings);
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write to standard output");
  }
  return doctor::ToStatus(findings);
}

}  // namespace weft::cli
