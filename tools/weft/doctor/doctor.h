// `weft doctor`. See docs/doctor.md.

#ifndef TOOLS_WEFT_DOCTOR_DOCTOR_H_
#define TOOLS_WEFT_DOCTOR_DOCTOR_H_

#include "absl/status/status.h"

namespace weft::cli {

// Checks this machine, and prints what it finds to standard output. It fails if something is
// broken, but not for a warning, nor for hardware that the machine lacks.
absl::Status Doctor(bool json);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_DOCTOR_DOCTOR_H_
