#include "core/transport/conformance/messages.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "core/base/status.h"
#include "core/transport/conformance/referee.h"

namespace weft::conformance {
namespace {

// A plugin shares its process with the socket, and may write anything to it.
constexpr uint32_t kMostParts = 4096;
constexpr uint32_t kLongestPart = 1 << 20;

void AppendCount(std::string& bytes, uint32_t count) {
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
}

absl::Status ReadExactly(int socket, void* data, size_t size, absl::Time deadline) {
  for (size_t have = 0; have < size;) {
    const ssize_t count = recv(socket, static_cast<char*>(data) + have, size - have, MSG_DONTWAIT);
    if (count > 0) {
      have += count;
      continue;
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      return absl::UnavailableError("the socket has closed");
    }
    const absl::Duration left = std::min(deadline - SteadyNow(), absl::Hours(1));
    if (left <= absl::ZeroDuration()) return absl::DeadlineExceededError("no message came in time");
    pollfd readable = {socket, POLLIN};
    poll(&readable, 1, static_cast<int>(absl::ToInt64Milliseconds(left)) + 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> ReadCount(int socket, uint32_t least, uint32_t most, absl::Time deadline) {
  uint32_t count = 0;
  WEFT_RETURN_IF_ERROR(ReadExactly(socket, &count, sizeof count, deadline));
  if (count < least || count > most) return absl::DataLossError("the message is garbled");
  return count;
}

}  // namespace

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> MakeSocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a pair of sockets");
  }
  return std::pair(UniqueFd(ends[0]), UniqueFd(ends[1]));
}

void WriteMessage(int socket, const Message& message) {
  std::string bytes;
  AppendCount(bytes, message.size());
  for (const std::string& part : message) {
    AppendCount(bytes, part.size());
    bytes += part;
  }
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = TEMP_FAILURE_RETRY(send(socket, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (count < 0) return;
    rest.remove_prefix(count);
  }
}

absl::StatusOr<Message> ReadMessage(int socket, absl::Time deadline) {
  WEFT_ASSIGN_OR_RETURN(const uint32_t parts, ReadCount(socket, 1, kMostParts, deadline));
  Message message(parts);
  for (std::string& part : message) {
    WEFT_ASSIGN_OR_RETURN(const uint32_t size, ReadCount(socket, 0, kLongestPart, deadline));
    part.resize(size);
    WEFT_RETURN_IF_ERROR(ReadExactly(socket, part.data(), size, deadline));
  }
  return message;
}

}  // namespace weft::conformance
