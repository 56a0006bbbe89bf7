#include "core/session/local/lifeline.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/wait_hook.h"

namespace weft::internal::lifeline {
namespace {

constexpr size_t kMaxMessageBytes = 65536;
constexpr std::string_view kSeparator("\0", 1);

absl::Status Closed() { return absl::UnavailableError("the lifeline has closed"); }

}  // namespace

std::optional<int> Inherited() {
  const char* text = std::getenv(kVariable);
  int fd = -1;
  if (text == nullptr || !absl::SimpleAtoi(text, &fd)) return std::nullopt;
  // A worker's own children inherit the variable, but not the socket.
  int type = 0;
  socklen_t size = sizeof(type);
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_SEQPACKET) {
    return std::nullopt;
  }
  return fd;
}

absl::Status Send(int fd, const Message& message) {
  for (const std::string& field : message) {
    if (field.find(kSeparator) != std::string::npos) {
      return InvalidArgument("a local worker's settings and folders cannot hold a NUL character");
    }
  }
  const std::string packet = absl::StrJoin(message, kSeparator);
  if (packet.size() > kMaxMessageBytes) {
    return InvalidArgument("a local worker's settings take ", packet.size(),
                           " bytes; the limit is ", kMaxMessageBytes);
  }
  if (send(fd, packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0) {
    return absl::OkStatus();
  }
  if (errno == EAGAIN) return absl::DeadlineExceededError("the lifeline is not being read");
  return Closed();
}

absl::StatusOr<Message> Receive(int fd, absl::Time deadline) {
  std::string packet(kMaxMessageBytes, '\0');
  while (true) {
    const ssize_t size = recv(fd, packet.data(), packet.size(), MSG_DONTWAIT);
    if (size > 0) {
      return Message(absl::StrSplit(std::string_view(packet).substr(0, size), kSeparator));
    }
    if (size == 0 || errno != EAGAIN) return Closed();
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration()) return absl::DeadlineExceededError("no message came");
    const auto is_readable = [fd](absl::Duration slice) {
      pollfd readable{.fd = fd, .events = POLLIN};
      return poll(&readable, 1, static_cast<int>(absl::ToInt64Milliseconds(slice)) + 1) > 0;
    };
    WEFT_RETURN_IF_ERROR(WaitInterruptibly(left, is_readable).status());
  }
}

}  // namespace weft::internal::lifeline
