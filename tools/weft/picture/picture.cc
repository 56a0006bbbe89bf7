#include "tools/weft/picture/picture.h"

#include <string>

#include "core/base/status.h"
#include "core/tensor/io/atomic_file.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/picture/drawing.h"
#include "tools/weft/picture/forecast.h"

namespace weft::cli {

absl::Status SavePicture(const Plan& plan, const Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const TransportForecast transports,
                        TransportForecast::Make(arguments, TransportForecast::Machine::This()));
  const std::string svg = DrawPlan(plan, arguments, transports);
  return RunWithCleanup([&](const Cancellation& interrupted) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const auto file,
                          internal::AtomicFile::Create(arguments.svg, interrupted));
    WEFT_RETURN_IF_ERROR(file->Append(svg));
    return file->Commit();
  });
}

}  // namespace weft::cli
