// The socket between a process and a worker that it started. The parent sends requests over it, and
// the worker answers each. Its closing tells the worker to exit.
//
// PR_SET_PDEATHSIG would not do: it fires when the spawning thread ends, not the process.

#ifndef CORE_SESSION_LOCAL_LIFELINE_H_
#define CORE_SESSION_LOCAL_LIFELINE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft::internal::lifeline {

// Holds the descriptor's number in a worker's environment.
inline constexpr char kVariable[] = "WEFT_LIFELINE_FD";

// A request is {serial, verb, arguments...}, and its answer {serial, status code, text}.
using Message = std::vector<std::string>;

// The first request: the token, threads, memory limit, device (or nothing) and the worker's turn
// among the devices, then each setting's key and value. The answer's text is the worker's address.
inline constexpr std::string_view kStart = "start-with-token";
inline constexpr std::string_view kAllowModelRoot = "allow";  // A folder.
inline constexpr std::string_view kPing = "ping";

// The lifeline that this process was started with, if any.
std::optional<int> Inherited();

// Never blocks, and raises no SIGPIPE. Unavailable if the other end has closed.
absl::Status Send(int fd, const Message& message);

// Unavailable if the other end has closed, and DeadlineExceeded if nothing comes in time.
absl::StatusOr<Message> Receive(int fd, absl::Time deadline);

}  // namespace weft::internal::lifeline

#endif  // CORE_SESSION_LOCAL_LIFELINE_H_
