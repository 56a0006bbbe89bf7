#ifndef CORE_SESSION_LOCAL_LOCAL_WORKERS_H_
#define CORE_SESSION_LOCAL_LOCAL_WORKERS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft::internal {

// Worker processes on this machine, which never outlive this one, however it ends. Thread-safe.
class LocalWorkers {
 public:
  struct Options {
    int count = 1;
    std::vector<std::string> command;  // Empty: the `weft` command's worker.
    int threads = 1;
    uint64_t memory_limit = 0;
    std::map<std::string, std::string> settings;
    absl::Duration timeout = absl::Seconds(10);  // For a worker to start, or to answer.
    std::string device;                          // Empty: the worker's program chooses.
  };

  // Returns when all are listening.
  static absl::StatusOr<std::unique_ptr<LocalWorkers>> Start(Options options);

  // Kills and reaps them.
  virtual ~LocalWorkers() = default;

  virtual std::vector<std::string> addresses() const = 0;
  // What they ask of callers. It is made for them, and reaches them by their lifelines alone.
  virtual const std::string& token() const = 0;

  // Replaces the workers that have died or do not answer, so their addresses change.
  virtual absl::Status ReplaceLost() = 0;

  // Returns once every worker may open files under `folder`.
  virtual absl::Status AllowModelRoot(const std::string& folder) = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_LOCAL_LOCAL_WORKERS_H_
