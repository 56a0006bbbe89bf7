#include "plugins/support/system.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace weft::plugin {

Status SystemError(std::string_view action) {
  const int error = errno;
  const bool exhausted = error == ENOMEM || error == ENOSPC || error == EMFILE || error == ENFILE;
  return {exhausted ? Code::kResourceExhausted : Code::kUnavailable,
          "cannot " + std::string(action) + ": " + std::generic_category().message(error) +
              (error == EMFILE ? "; raise `ulimit -n`" : "")};
}

Status ProtocolError(std::string_view what) {
  return {Code::kDataLoss, "the peer broke the protocol: " + std::string(what)};
}

Status Poller::Open() {
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll_.is_open()) return SystemError("create an epoll instance");
  kick_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!kick_.is_open()) return SystemError("create an eventfd");
  return Watch(kick_.get(), 0);
}

Status Poller::Watch(int fd, uint64_t tag, Trigger trigger) {
  epoll_event event{};
  event.events = EPOLLIN;
  if (trigger == Trigger::kEdge) event.events |= EPOLLET;
  if (trigger == Trigger::kWritable) event.events |= EPOLLOUT;
  event.data.u64 = tag;
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) != 0 &&
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return SystemError("watch a socket");
  }
  return {};
}

// Closing the descriptor would not be enough while a forked child has a copy.
void Poller::Forget(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Poller::Kick() { eventfd_write(kick_.get(), 1); }

std::span<const uint64_t> Poller::Ready(std::span<uint64_t> tags) {
  std::array<epoll_event, 64> events;
  const int most = static_cast<int>(std::min(tags.size(), events.size()));
  const int count = std::max(epoll_wait(epoll_.get(), events.data(), most, 0), 0);
  for (int i = 0; i < count; ++i) {
    tags[i] = events[i].data.u64;
    if (eventfd_t kicks = 0; tags[i] == 0) eventfd_read(kick_.get(), &kicks);
  }
  return tags.first(count);
}

}  // namespace weft::plugin
