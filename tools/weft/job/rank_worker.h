#ifndef TOOLS_WEFT_JOB_RANK_WORKER_H_
#define TOOLS_WEFT_JOB_RANK_WORKER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/session/launcher/placement.h"
#include "core/tensorweft.h"
#include "tools/weft/arguments.h"
#include "tools/weft/job/neighbours.h"

namespace weft::cli {

// A rank's worker, with its share of the machine's cores and GPUs.
struct RankWorker {
  static absl::StatusOr<RankWorker> Start(const Arguments& arguments,
                                          const internal::Placement& place,
                                          const Neighbours& neighbours);

  std::unique_ptr<Worker> worker;
  std::string address;  // As other ranks dial it.
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_JOB_RANK_WORKER_H_
