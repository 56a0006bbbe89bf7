#ifndef TOOLS_WEFT_PICTURE_DRAWING_H_
#define TOOLS_WEFT_PICTURE_DRAWING_H_

#include <string>

#include "core/graph/plan.h"
#include "tools/weft/arguments.h"
#include "tools/weft/picture/forecast.h"

namespace weft::cli {

// An SVG document with a card for each stage, from the top down, and an arrow for each pair of
// stages that edges join. `plan` must have been made for `arguments`.
std::string DrawPlan(const Plan& plan, const Arguments& arguments,
                     const TransportForecast& transports);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_PICTURE_DRAWING_H_
