// Asks running workers what they are doing, without becoming their client.

#ifndef CORE_SESSION_STATUS_SURVEY_H_
#define CORE_SESSION_STATUS_SURVEY_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/session/credentials.h"
#include "core/session/server/snapshot.h"

namespace weft::comm {
struct HostOptions;
}  // namespace weft::comm

namespace weft::internal {

struct SurveyedWorker {
  std::string address;
  absl::StatusOr<WorkerSnapshot> snapshot;  // Or why it gave none.
};

// Asks all at once, and each on its own, so one that is dead or frozen hides no other. Each has
// `timeout` to connect, and may be silent for as long. Fails only if this process cannot dial.
absl::StatusOr<std::vector<SurveyedWorker>> Survey(std::span<const std::string> addresses,
                                                   absl::Duration timeout,
                                                   const Credentials& credentials,
                                                   std::map<std::string, std::string> settings);

// The same, from a Host with these options.
absl::StatusOr<std::vector<SurveyedWorker>> Survey(std::span<const std::string> addresses,
                                                   absl::Duration timeout,
                                                   const comm::HostOptions& options);

}  // namespace weft::internal

#endif  // CORE_SESSION_STATUS_SURVEY_H_
