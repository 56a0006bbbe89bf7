// Works out which transport a pair of workers is likely to use, without dialling either.

#ifndef TOOLS_WEFT_PICTURE_FORECAST_H_
#define TOOLS_WEFT_PICTURE_FORECAST_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/transport/plugin_info.h"
#include "tools/weft/arguments.h"

namespace weft::cli {

// It follows comm::Selection, and supposes that every worker has this machine's plugins and that
// whatever may connect does. Workers are on one machine if their addresses name one host.
class TransportForecast {
 public:
  struct Machine {
    // Loads and tries the plugins.
    static Machine This();

    std::vector<PluginInfo> transports;  // Best first.
    int gpus = 0;
  };

  // NotFound if --transport names one that is not installed.
  static absl::StatusOr<TransportForecast> Make(const Arguments& arguments, const Machine& machine);

  // For two stages, over all replicas: "shm", "shm or tcp" if the replicas differ, "nccl + shm" if
  // tensors on the GPU take another way than the rest, or "none".
  std::string Between(int from, int to) const;

 private:
  TransportForecast() = default;
  std::string ForHostMemory(int from_worker, int to_worker) const;

  int stages_ = 1;
  std::vector<std::string> hosts_;            // By worker.
  std::vector<std::string> for_host_memory_;  // Best first.
  std::string for_gpus_;                      // Empty if they form no team.
};

}  // namespace weft::cli

#endif  // TOOLS_WEFT_PICTURE_FORECAST_H_
