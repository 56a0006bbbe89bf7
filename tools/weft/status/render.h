// What `weft status` prints. docs/monitoring.md describes both forms.

#ifndef TOOLS_WEFT_STATUS_RENDER_H_
#define TOOLS_WEFT_STATUS_RENDER_H_

#include <string>
#include <vector>

#include "core/session/status/survey.h"

namespace weft::cli {

using Surveyed = std::vector<internal::SurveyedWorker>;

// A table of the workers, and then each client with what its workers say of it.
std::string StatusAsText(const Surveyed& workers);

// Each worker's own view.
std::string StatusAsJson(const Surveyed& workers);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_STATUS_RENDER_H_
