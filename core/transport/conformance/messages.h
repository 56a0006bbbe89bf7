// Lists of strings over a stream socket, between the processes or threads of one run.

#ifndef CORE_TRANSPORT_CONFORMANCE_MESSAGES_H_
#define CORE_TRANSPORT_CONFORMANCE_MESSAGES_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/file.h"

namespace weft::conformance {

using Message = std::vector<std::string>;

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> MakeSocketPair();

// Blocks while the socket is full. A message to an end that has closed is dropped.
void WriteMessage(int socket, const Message& message);

// The message is never empty. The error is DeadlineExceeded, by SteadyNow, or else means that the
// other end has closed or written something else. The stream is of no use after one.
absl::StatusOr<Message> ReadMessage(int socket, absl::Time deadline = absl::InfiniteFuture());

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_MESSAGES_H_
