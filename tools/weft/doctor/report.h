// Shows what `weft doctor` found.

#ifndef TOOLS_WEFT_DOCTOR_REPORT_H_
#define TOOLS_WEFT_DOCTOR_REPORT_H_

#include <string>

#include "absl/status/status.h"
#include "tools/weft/doctor/checks.h"

namespace weft::cli::doctor {

std::string ToText(const Findings& findings);
// ASCII, whatever the names in it.
std::string ToJson(const Findings& findings);
// An error that names the checks that failed, if any did. Warnings do not count.
absl::Status ToStatus(const Findings& findings);

}  // namespace weft::cli::doctor

#endif  // TOOLS_WEFT_DOCTOR_REPORT_H_
