#ifndef TOOLS_WEFT_PICTURE_PICTURE_H_
#define TOOLS_WEFT_PICTURE_PICTURE_H_

#include "absl/status/status.h"
#include "core/graph/plan.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// Draws `plan` to the file that --svg names, which appears whole or not at all.
absl::Status SavePicture(const Plan& plan, const Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_PICTURE_PICTURE_H_
