#ifndef TOOLS_WEFT_CLUSTER_H_
#define TOOLS_WEFT_CLUSTER_H_

#include "absl/status/statusor.h"
#include "core/tensorweft.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// The workers that --local or --cluster ask for, and otherwise one in this process.
absl::StatusOr<Cluster> OpenCluster(const Arguments& arguments);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_CLUSTER_H_
