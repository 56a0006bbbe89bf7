#ifndef CORE_SESSION_PATIENCE_H_
#define CORE_SESSION_PATIENCE_H_

#include "absl/time/time.h"
#include "core/base/topology.h"

namespace weft::internal {

// See comm::HostOptions. For a client and its workers: longer than the gaps between the requests of
// a step.
inline absl::Duration StepPatience() {
  return UsableCores() > 1 ? absl::Microseconds(200) : absl::ZeroDuration();
}

}  // namespace weft::internal

#endif  // CORE_SESSION_PATIENCE_H_
