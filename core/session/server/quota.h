#ifndef CORE_SESSION_SERVER_QUOTA_H_
#define CORE_SESSION_SERVER_QUOTA_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/session/protocol.pb.h"
#include "core/session/server/resources.h"

namespace weft::internal {

// The error for a client that would have `count` of the `things` on this worker, or OK.
absl::Status CheckClientLimit(uint64_t count, uint64_t limit, std::string_view things);

// Counts one client's unfinished requests against its limits. Not thread-safe.
class Quota {
 public:
  explicit Quota(const ClientLimits& limits) : limits_(limits) {}

  // Counts a request of `bytes` even if it is past a limit, so follow each with Remove. `buffers`
  // is how many the client has here already.
  absl::Status Add(const protocol::Request& request, size_t bytes, size_t buffers);
  void Remove(protocol::Request::KindCase kind, size_t bytes);

 private:
  const ClientLimits limits_;
  uint64_t requests_ = 0;
  uint64_t bytes_ = 0;
  uint64_t loader_requests_ = 0;
};

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_QUOTA_H_
